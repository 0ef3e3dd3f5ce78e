"""The implementation of `Api` that forwards each call to a server."""

from collections.abc import Iterator

from sdk.api import requests, responses
from sdk.client.channel import RetryingChannel


class GrpcApi:
    """Implements each `Api` method with the RPC of the same name."""

    def __init__(self, channel: RetryingChannel) -> None:
        self._channel = channel

    def select_next(self, request: requests.SelectNextRequest, /) -> responses.SelectNextResponse:
        return self._channel.fetch_response("SelectNext", request, responses.SelectNextResponse)

    def classify(self, request: requests.ClassifyRequest, /) -> responses.ClassifyResponse:
        return self._channel.fetch_response("Classify", request, responses.ClassifyResponse)

    def stream_classify(self, request: requests.ClassifyRequest, /) -> Iterator[responses.ClassifyResponse]:
        return self._channel.stream_responses("StreamClassify", request, responses.ClassifyResponse)

    def search(self, request: requests.SearchRequest, /) -> responses.SearchResponse:
        return self._channel.fetch_response("Search", request, responses.SearchResponse)

    def review_labels(self, request: requests.ReviewLabelsRequest, /) -> responses.ReviewLabelsResponse:
        return self._channel.fetch_response("ReviewLabels", request, responses.ReviewLabelsResponse)

    def export_classifier(
        self, request: requests.ExportClassifierRequest, /
    ) -> responses.ExportClassifierResponse:
        return self._channel.fetch_response("ExportClassifier", request, responses.ExportClassifierResponse)

    def embed(self, request: requests.EmbedRequest, /) -> responses.EmbedResponse:
        return self._channel.fetch_response("Embed", request, responses.EmbedResponse)

    def get_model(self, request: requests.GetModelRequest, /) -> responses.Model:
        return self._channel.fetch_response("GetModel", request, responses.Model)

    def add_images(self, request: requests.AddImagesRequest, /) -> responses.AddImagesResponse:
        return self._channel.fetch_response("AddImages", request, responses.AddImagesResponse)

    def set_metadata(self, request: requests.SetMetadataRequest, /) -> responses.PoolDescription:
        return self._channel.fetch_response("SetMetadata", request, responses.PoolDescription)

    def configure_pool(self, request: requests.ConfigurePoolRequest, /) -> responses.PoolDescription:
        return self._channel.fetch_response("ConfigurePool", request, responses.PoolDescription)

    def set_labels(self, request: requests.SetLabelsRequest, /) -> responses.PoolDescription:
        return self._channel.fetch_response("SetLabels", request, responses.PoolDescription)

    def reject_labels(self, request: requests.RejectLabelsRequest, /) -> responses.PoolDescription:
        return self._channel.fetch_response("RejectLabels", request, responses.PoolDescription)

    def set_classes(self, request: requests.SetClassesRequest, /) -> responses.PoolDescription:
        return self._channel.fetch_response("SetClasses", request, responses.PoolDescription)

    def remove_class(self, request: requests.RemoveClassRequest, /) -> responses.PoolDescription:
        return self._channel.fetch_response("RemoveClass", request, responses.PoolDescription)

    def undo(self, request: requests.UndoRequest, /) -> responses.RevokedStep:
        return self._channel.fetch_response("Undo", request, responses.RevokedStep)

    def rename_label(self, request: requests.RenameLabelRequest, /) -> responses.PoolDescription:
        return self._channel.fetch_response("RenameLabel", request, responses.PoolDescription)

    def skip_images(self, request: requests.SkipImagesRequest, /) -> responses.PoolDescription:
        return self._channel.fetch_response("SkipImages", request, responses.PoolDescription)

    def reserve_images(self, request: requests.ReserveImagesRequest, /) -> responses.PoolDescription:
        return self._channel.fetch_response("ReserveImages", request, responses.PoolDescription)

    def remove_images(self, request: requests.RemoveImagesRequest, /) -> responses.PoolDescription:
        return self._channel.fetch_response("RemoveImages", request, responses.PoolDescription)

    def list_labels(self, request: requests.ListLabelsRequest, /) -> responses.LabelPage:
        return self._channel.fetch_response("ListLabels", request, responses.LabelPage)

    def list_items(self, request: requests.ListItemsRequest, /) -> responses.ItemPage:
        return self._channel.fetch_response("ListItems", request, responses.ItemPage)

    def list_slices(self, request: requests.ListSlicesRequest, /) -> responses.ListSlicesResponse:
        return self._channel.fetch_response("ListSlices", request, responses.ListSlicesResponse)

    def get_pool(self, request: requests.GetPoolRequest, /) -> responses.PoolDescription:
        return self._channel.fetch_response("GetPool", request, responses.PoolDescription)

    def list_pools(self, request: requests.ListPoolsRequest, /) -> responses.ListPoolsResponse:
        return self._channel.fetch_response("ListPools", request, responses.ListPoolsResponse)

    def delete_pool(self, request: requests.DeletePoolRequest, /) -> responses.DeletePoolResponse:
        return self._channel.fetch_response("DeletePool", request, responses.DeletePoolResponse)

    def open_audit(self, request: requests.OpenAuditRequest, /) -> responses.OpenAuditResponse:
        return self._channel.fetch_response("OpenAudit", request, responses.OpenAuditResponse)

    def draw_audit(self, request: requests.DrawAuditRequest, /) -> responses.DrawAuditResponse:
        return self._channel.fetch_response("DrawAudit", request, responses.DrawAuditResponse)

    def get_audit(self, request: requests.GetAuditRequest, /) -> responses.AuditStatus:
        return self._channel.fetch_response("GetAudit", request, responses.AuditStatus)

    def list_audit_results(self, request: requests.ListAuditResultsRequest, /) -> responses.LabelPage:
        return self._channel.fetch_response("ListAuditResults", request, responses.LabelPage)

    def close(self) -> None:
        self._channel.close()
