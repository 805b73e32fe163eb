"""Against the reference UM-Bridge server."""

import contextlib
import socket
import subprocess
import sys

import numpy as np
import pytest
from campaign.support import plain, planned, wait_until

import distridge as dr
from distridge.simulators import umbridge
from distridge.simulators.base import Request, Unavailable

SERVER = """
import sys, time, umbridge
from aiohttp import web
import socket

class Model(umbridge.Model):
    get_input_sizes = lambda self, config: time.sleep(config.get("queued", 0)) or [2, 1]
    get_output_sizes = lambda self, config: [1, 2]
    supports_evaluate = lambda self: True
    supports_gradient = lambda self: self.name == "wing"

    def __call__(self, parameters, config):
        (a, b), (c,) = parameters
        if a > 0.875:
            raise ValueError("stalled")
        return [[config.get("gain", 1) * a * b], [c * c, float("nan") if a < 0.125 else a]]

    def gradient(self, out_wrt, in_wrt, parameters, sens, config):
        (a, b), (c,) = parameters
        gain = config.get("gain", 1)
        if out_wrt == 0:
            return [[sens[0] * gain * b, sens[0] * gain * a], [0.0]][in_wrt]
        if sens[0] and "singular" in config:
            return [[0.0, 0.0], [-float("inf")]][in_wrt]
        return [[sens[1], 0.0], [sens[0] * 2 * c]][in_wrt]

# The library would listen on every interface.
run_app = web.run_app
web.run_app = lambda app, port: run_app(app, sock=socket.socket(fileno=int(sys.argv[1])))
umbridge.serve_models([Model("wing"), Model("plain")])
"""


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@contextlib.contextmanager
def serving():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        command = [sys.executable, "-c", SERVER, str(listener.fileno())]
        process = subprocess.Popen(command, pass_fds=[listener.fileno()], stderr=subprocess.DEVNULL)
    with process:
        try:
            wait_until(dr.UMBridge(url)._is_up)
            yield url
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        with serving() as url:
            yield url


def test_values_gradients_and_failures(tmp_path, server):
    path, x = planned(tmp_path, 8)
    model = dr.UMBridge(server, "wing", config={"gain": 3}, outputs=["lift", "drag", "moment"])
    report = dr.evaluate(path, model, gradient=True)
    assert [failure.reason[:44] for failure in report.failures] == ["The server answered Evaluate with status 500"]
    assert report.missing == {"moment": 1}
    good = abs(x[:, 0] - 0.5) < 0.375
    np.testing.assert_allclose(plain(path, "f")[good], [[3 * a * b, c * c, a] for a, b, c in x[good]])
    expected = [[[3 * b, 3 * a, 0], [0, 0, 2 * c], [1, 0, 0]] for a, b, c in x[good]]
    np.testing.assert_allclose(plain(path, "grad")[good], expected)
    with pytest.raises(dr.DistridgeError, match="What changed: config"):
        dr.evaluate(path, dr.UMBridge(server, "wing", config={"gain": 4}), gradient=True)


def test_an_output_vector_with_a_name_of_its_own_is_a_curve(tmp_path, server):
    path, ((a, b, c),) = planned(tmp_path, 1, dict.fromkeys("abc", dr.Uniform(0.2, 0.8)))
    dr.evaluate(path, dr.UMBridge(server, "wing", config={"gain": 1}, outputs=["lift", "others"]), gradient=True)
    runs = dr.open_zarr(path)
    np.testing.assert_allclose(runs.values("others"), [[c * c, a]])
    np.testing.assert_allclose(runs.grad[0], [[b, a, 0], [0, 0, 2 * c], [1, 0, 0]])


@pytest.mark.parametrize(
    ("model", "request_", "message"),
    [
        (None, Request(("a", "b", "c")), r"has the models \['wing', 'plain'\]"),
        ("wing", Request(("a", "b")), "takes 3 inputs"),
        ("plain", Request(("a", "b", "c"), gradient=True), "has no gradient"),
    ],
)
def test_a_model_that_does_not_suit_is_refused(server, model, request_, message):
    with pytest.raises(dr.DistridgeError, match=message):
        dr.UMBridge(server, model).check(request_)


def test_a_server_that_has_gone_is_not_the_fault_of_a_row(monkeypatch):
    request = Request(("a", "b", "c"))
    with serving() as url:
        model = dr.UMBridge(url.replace("//", "//user:secret@"), "wing")
        model.check(request)
    monkeypatch.setattr(umbridge, "CONNECT_SECONDS", 0.2)
    with pytest.raises(Unavailable, match=r"The server at 127\.0\.0\.1"):
        model.run(np.full(3, 0.5), request, None)
    with pytest.raises(dr.DistridgeError, match="is running") as raised:
        model.check(request)
    assert "secret" not in str(raised.value)


def test_a_server_may_take_long_over_its_first_answers(tmp_path, server, monkeypatch, caplog):
    monkeypatch.setattr(umbridge, "CONNECT_SECONDS", 0.3)
    path, _ = planned(tmp_path, 1, dict.fromkeys("abc", dr.Uniform(0.2, 0.8)))
    assert dr.evaluate(path, dr.UMBridge(server, "plain", config={"queued": 1})).done == 1
    assert "Waiting for the UM-Bridge server" in caplog.text


def test_minus_infinity_costs_only_the_derivative_that_holds_it(tmp_path, server):
    path, ((a, b, _),) = planned(tmp_path, 1, dict.fromkeys("abc", dr.Uniform(0.2, 0.8)))
    dr.evaluate(path, dr.UMBridge(server, "wing", config={"singular": True}), gradient=True)
    np.testing.assert_allclose(plain(path, "grad")[0], [[b, a, 0], [0, 0, np.nan], [1, 0, 0]])


def test_null_is_read_as_nan(server, monkeypatch):
    """As the C++ server writes it. The reference server cannot."""
    model, request = dr.UMBridge(server, "plain"), Request(("a", "b", "c"))
    model.check(request)
    monkeypatch.setattr(model, "_ask", lambda *_, **__: {"output": [[1.0], [None, 2.0]]})
    np.testing.assert_array_equal(np.isnan(model.run(np.ones(3), request, None)), [False, True, False])
