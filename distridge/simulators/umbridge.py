"""A model on a UM-Bridge server as a simulator."""

import json
import logging
import re
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from distridge.errors import DistridgeError, import_extra
from distridge.numerics.arrays import Array
from distridge.simulators.base import Request, RunFailed, Simulator, Unavailable, kept_outputs

logger = logging.getLogger("distridge")

# For reaching the server. Its answers have no limit, as a load balancer gives none until a batch job has started.
CONNECT_SECONDS = 30.0
# Servers print these as Python and C do, which is not JSON.
NOT_FINITE = {"nan": "NaN", "-nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


class UMBridge(Simulator):
    """Evaluates a model over HTTP, by version 1.0 of the UM-Bridge protocol.

    The study's inputs fill the model's input vectors in order, and its output vectors are joined likewise.

    Args:
        url: the server, such as "http://localhost:4242". It is never saved.
        model: the model's name. It can be left out if the server has only one.
        config: the model's own settings.
        outputs: the names of the outputs, or a mapping of them to `Output`s. With a name for each output vector, a
            long vector is a curve.

    Example:
        >>> simulator = dr.UMBridge("http://localhost:4242", "forward", config={"level": 2})
        >>> dr.evaluate("runs.zarr", simulator)  # doctest: +SKIP
    """

    def __init__(
        self,
        url: str,
        model: str | None = None,
        *,
        config: Mapping[str, Any] | None = None,
        outputs: str | Iterable[str] | Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(url, str) or not url.startswith(("http://", "https://")):
            raise DistridgeError("The url of a UM-Bridge server must start with http:// or https://.")
        self.url, self.model, self.config = url.rstrip("/"), model, dict(config or {})
        self.outputs = kept_outputs(outputs)
        self._input_sizes: list[int] = []
        self._output_sizes: list[int] = []

    def identity(self) -> dict[str, Any]:
        # Not the address: a server that is started again often gets another.
        return {"model": self.model, "config": self.config}

    def check(self, request: Request) -> None:
        super().check(request)
        waiting = "Waiting for the UM-Bridge server to describe its model. A load balancer first waits for a batch job."
        notice = threading.Timer(CONNECT_SECONDS, logger.warning, [waiting])
        notice.start()
        try:
            models = self._ask("Info")["models"]
            if self.model is None and len(models) == 1:
                self.model = models[0]
            if self.model not in models:
                raise DistridgeError(f"The UM-Bridge server has the models {models}, got model={self.model!r}.")
            support = self._ask("ModelInfo", name=self.model)["support"]
            self._input_sizes = self._ask("InputSizes", name=self.model, config=self.config)["inputSizes"]
            self._output_sizes = self._ask("OutputSizes", name=self.model, config=self.config)["outputSizes"]
        except (RunFailed, KeyError, TypeError) as error:
            raise DistridgeError(f"{error} Check that a UM-Bridge server is running at that address.") from None
        finally:
            notice.cancel()
        if sum(self._input_sizes) != len(request.inputs):
            raise DistridgeError(
                f"Model {self.model!r} takes {sum(self._input_sizes)} inputs, but the study has {len(request.inputs)}."
            )
        if not support.get("Evaluate"):
            raise DistridgeError(f"Model {self.model!r} does not support Evaluate. Choose one that does.")
        if request.gradient and not support.get("Gradient"):
            raise DistridgeError(f"Model {self.model!r} has no gradient. Use gradient='forward' or 'central'.")

    def run(self, x: Array, request: Request, directory: Path | None) -> Any:
        try:
            return self._evaluate(x, request)
        except Unavailable as error:
            # Once the server is back, this counts as one failed attempt. Without it, no row can run.
            deadline = time.monotonic() + CONNECT_SECONDS
            while not self._is_up():
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.5)
            raise RunFailed(str(error)) from None

    def _is_up(self) -> bool:
        try:
            return bool(self._ask("Info"))
        except RunFailed:
            return False

    def _evaluate(self, x: Array, request: Request) -> Any:
        vectors = [part.tolist() for part in np.split(x, np.cumsum(self._input_sizes)[:-1])]
        common = {"name": self.model, "input": vectors, "config": self.config}
        # The C++ server writes NaN as null.
        parts = [np.array(part, float) for part in self._ask("Evaluate", **common)["output"]]
        values = parts if len(parts) == len(request.outputs or request.layout or ()) else np.concatenate(parts)
        if not request.gradient:
            return values

        def gradient(vector: int, weights: list[float]) -> Array:
            parts = [self._ask("Gradient", outWrt=vector, inWrt=i, sens=weights, **common) for i in range(len(vectors))]
            return np.array([number for part in parts for number in part["output"]], float)

        units = ((i, np.eye(1, size, place)[0]) for i, size in enumerate(self._output_sizes) for place in range(size))
        return values, np.array([gradient(i, unit.tolist()) for i, unit in units])

    def _ask(self, endpoint: str, **message: Any) -> Any:
        requests = import_extra("requests", "umbridge")
        limits = CONNECT_SECONDS, None
        try:
            response = requests.request(
                "POST" if message else "GET", f"{self.url}/{endpoint}", json=message or None, timeout=limits
            )
        except requests.RequestException as error:
            host = self.url.partition("://")[2].partition("/")[0].rpartition("@")[2]
            raise Unavailable(f"The server at {host} did not answer {endpoint} ({type(error).__name__}).") from None
        try:
            # Strings are matched too, so that they stay as they are.
            words = r'"(?:[^"\\]|\\.)*"|-?(?:nan|inf)'
            answer = json.loads(re.sub(words, lambda word: NOT_FINITE.get(word[0], word[0]), response.text))
        except ValueError:
            answer = None
        if not isinstance(answer, dict) or "error" in answer or not response.ok:
            raise RunFailed(f"The server answered {endpoint} with status {response.status_code}: {response.text[:300]}")
        return answer
