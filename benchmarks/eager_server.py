"""The baseline for call latency: the same models in eager torch, behind a plain synchronous gRPC server."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import torch

from export.graphs import build_graphs
from export.graphs.graph_module import GraphModule
from sdk.training.run import SHIPPED_RUN_DIRECTORY, TrainingRun
from sdk.transport import codec
from sdk.transport.methods import RPC_METHODS, SERVICE_DESCRIPTOR, RpcMethod
from serving.engine.local_engine import Engine
from serving.inference.embedder import Embedder
from serving.inference.sessions import NamedTensors
from serving.local import open_bundle
from serving.service import Service
from serving.storage.store import PoolStore


class EagerGraph:
    """A graph that runs its torch function directly, with the interface of an ONNX Runtime session."""

    def __init__(self, graph: GraphModule) -> None:
        self._graph = graph

    @torch.inference_mode()
    def run(self, inputs: NamedTensors) -> NamedTensors:
        outputs = self._graph.function({name: torch.from_numpy(array) for name, array in inputs.items()})
        return {name: tensor.numpy() for name, tensor in outputs.items()}


def main() -> None:
    run, bundle = TrainingRun.open(SHIPPED_RUN_DIRECTORY), open_bundle(None)
    graphs: dict[str, Any] = {
        name: EagerGraph(graph) for name, graph in build_graphs(run, run.load_backbone()).items()
    }
    service = Service(Engine(bundle, graphs, Embedder(bundle, "cpu")), PoolStore(None))

    def create_handler(method: RpcMethod) -> Any:
        def handle_request(message: Any, _context: Any) -> bytes:
            reply = getattr(service, method.api_method_name)(
                codec.decode_message(message, method.request_type)
            )
            return codec.encode_message(reply, method.response_message_type)

        return grpc.unary_unary_rpc_method_handler(handle_request, method.request_message_type.FromString)

    handlers = {name: create_handler(RPC_METHODS[name]) for name in ("SelectNext", "Classify")}
    server = grpc.server(
        ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler(SERVICE_DESCRIPTOR.full_name, handlers)]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"127.0.0.1:{port}", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
