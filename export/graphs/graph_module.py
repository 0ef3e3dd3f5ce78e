"""An adapter from a function of named tensors to the positional `nn.Module` that exporters require."""

from collections.abc import Callable, Iterator, Mapping

from torch import Tensor, nn

TensorsByName = Mapping[str, Tensor]
GraphFunction = Callable[[TensorsByName], TensorsByName]


class GraphModule(nn.Module):
    """One graph of a bundle, which calls `function` with its positional inputs as named tensors.

    `model` owns the weights that `function` uses. `accepts_any_space` says whether the graph also accepts
    embeddings of other widths and view counts than the backbone's.
    """

    def __init__(self, model: nn.Module, function: GraphFunction, *, accepts_any_space: bool = True) -> None:
        super().__init__()
        self.accepts_any_space = accepts_any_space
        self.model, self.function = model, function
        self.input_names: list[str] = []
        self.output_names: list[str] = []

    def infer_signature(self, tensors: TensorsByName) -> TensorsByName:
        """Run the function on `tensors` to set `input_names` and `output_names`, and return its outputs."""
        recorder = _AccessRecorder(tensors)
        outputs = self.function(recorder)
        self.input_names, self.output_names = list(recorder.accessed), list(outputs)
        return outputs

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(dict(zip(self.input_names, inputs, strict=True))).values())


def name_prediction_outputs(probabilities: Tensor, confidence: Tensor, novelty: Tensor) -> TensorsByName:
    """Name a `predict` graph's outputs: `probabilities` (q, C), `confidence` and `novelty` (q,)."""
    return {"probabilities": probabilities, "confidence": confidence, "novelty": novelty}


class _AccessRecorder(TensorsByName):
    """A read-only mapping that records the keys that are accessed, in order."""

    def __init__(self, tensors: TensorsByName) -> None:
        self._tensors = tensors
        self.accessed: dict[str, Tensor] = {}

    def __getitem__(self, name: str) -> Tensor:
        return self.accessed.setdefault(name, self._tensors[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)
