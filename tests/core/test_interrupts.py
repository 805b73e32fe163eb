import operator
import os
import signal
import time

import numpy as np
import pytest

import distridge as dr
from distridge.engine.interrupts import deferred_interrupt
from distridge.engine.preflight import explained
from distridge.engine.scheduler import Scheduler
from distridge.engine.task_map import TaskMap
from distridge.engine.tree import Passes


@pytest.fixture(autouse=True)
def sigterm_interrupts():
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGTERM, earlier) is signal.default_int_handler


def test_a_second_interrupt_does_not_wait():
    survived = []

    def work():
        with deferred_interrupt():
            for count in (1, 2):
                signal.raise_signal(signal.SIGTERM)
                survived.append(count)

    with pytest.raises(KeyboardInterrupt):
        work()
    assert survived == [1]


def test_an_interrupt_just_as_a_call_to_the_cluster_begins_prints_no_traceback(caplog):
    def interrupt_and_stall():
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.2)

    def call_a_stalled_cluster():
        client.loop.add_callback(interrupt_and_stall)
        tasks.even_out()
        # On a busy machine the signal may come late.
        time.sleep(60)

    with dr.local_cluster(1, processes=False) as client:
        tasks = TaskMap(Scheduler.of(client), operator.add, 1, 1)
        tasks.submit([1, 2])
        tasks._census.threads = 2
        with pytest.raises(KeyboardInterrupt):
            call_a_stalled_cluster()
        client.nthreads()
        assert [record for record in caplog.records if record.name == "tornado.application"] == []


def test_an_interrupt_just_as_a_fit_turns_to_the_cluster_prints_no_traceback(caplog):
    def interrupt_and_stall():
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.2)

    def fit_on_a_stalled_cluster():
        client.loop.add_callback(interrupt_and_stall)
        Passes(dr.Samples(np.zeros((9, 2)), np.zeros(9)), client)({})

    with dr.local_cluster(1, processes=False) as client:
        with pytest.raises(KeyboardInterrupt):
            fit_on_a_stalled_cluster()
        client.nthreads()
        assert [record for record in caplog.records if record.name == "tornado.application"] == []


def test_an_interrupt_does_not_wait_for_a_task_to_end():
    def wait():
        with explained(client):
            signal.raise_signal(signal.SIGTERM)
            ended.extend(Scheduler.of(client).finished([client.submit(time.sleep, 1)]))

    ended = []
    with dr.local_cluster(1, processes=False) as client, pytest.raises(KeyboardInterrupt):
        wait()
    assert not ended
