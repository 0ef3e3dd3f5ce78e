"""The command that opens the labelling page."""

import getpass
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from sdk.core.errors import InvalidInputError
from sdk.imaging.discovery import get_default_job_path
from serving.cli.options import DEFAULT_SERVER, Filters
from serving.cli.serve import Port
from serving.cli.sources import DirectoryArguments


def label(
    source: DirectoryArguments,
    *,
    where: Filters = None,
    port: Port | None = None,
    no_browser: bool = False,
    annotator: str | None = None,
    pool: str | None = None,
    host: str = "127.0.0.1",
    page_cert: Path | None = None,
    page_key: Path | None = None,
    page_client_ca: Path | None = None,
) -> None:
    """Label a directory in the browser. The job is one file, by default FOLDER.fewpick beside it.

    Args:
        port: The page's port. The default is the port that this job last used.
        no_browser: Only print the link.
        annotator: The annotator's name in the history. The default is the login name.
        pool: Label this pool of --server, shared with other annotators, instead of a job file.
        host: The host to bind. Unless it is loopback, it needs TLS, and FEWPICK_TOKEN or client certificates.
        page_cert: The page's TLS certificate file.
        page_key: The private key file of --page-cert.
        page_client_ca: Require client certificates from this authority.
    """
    import webbrowser
    from threading import Thread

    from serving.auth.access import AccessConfig
    from serving.formats.filters import parse_where
    from serving.jobs.workspace import open_job_workspace, open_pool_workspace
    from serving.web.page.app import open_app
    from serving.web.page.server import PageServer

    if not source.images:
        raise InvalidInputError(f"pass the image directory, with --job {source.folder}")
    if source.job and pool:
        raise InvalidInputError("give --job or --pool, not both")
    server, conditions = source.server_options, parse_where(where or ())
    access = AccessConfig.from_environment(
        host, page_cert, page_key, page_client_ca, server.plaintext_token and not page_cert, "page"
    )
    if not server.server:
        server = replace(server, plaintext_token=False, server=DEFAULT_SERVER if pool else None)
    job_path = source.job or get_default_job_path(source.folder)
    options = replace(source, job=None if pool else job_path, server_options=server).build_job_options()
    name = _get_login_name() if annotator is None else annotator
    site_key = f"{source.server_options.server} {pool} {name}" if pool else str(job_path.resolve())
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        site = stack.enter_context(PageServer.open_for_job(site_key, access, port))
        workspace = stack.enter_context(
            open_pool_workspace(options.server, pool, options, name)
            if pool and options.server
            else open_job_workspace(options, name, conditions)
        )
        app = stack.enter_context(open_app(workspace, site.secret, where or []))
        print(f"Label at {site.link}", flush=True)
        destination = f"the pool {pool!r}" if pool else job_path
        print(f"Every answer is saved in {destination}. Ctrl-C stops.", file=sys.stderr)
        if not no_browser:
            Thread(target=webbrowser.open, args=[site.link], daemon=True).start()
        site.serve(app)


def _get_login_name() -> str:
    with suppress(OSError, KeyError):  # a container's user may have no name
        return getpass.getuser()
    return ""
