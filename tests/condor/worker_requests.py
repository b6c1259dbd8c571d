"""Requests that tests send to a real worker, which imports this module to unpickle them."""

import importlib
import os
import pkgutil
import signal
import sys
import time


def pid(worker):
    return os.getpid()


def print_and_give_pid(worker):
    print("noise", flush=True)
    return os.getpid()


def divide_by_zero(worker):
    return 1 / 0


def ask_the_collector(worker):
    return worker.collector_view()


def hang(worker):
    time.sleep(600)


def die(worker):
    os.kill(os.getpid(), signal.SIGKILL)


def modules(worker):
    return list(sys.modules)


def modules_after_importing_all(worker):
    package = importlib.import_module("roosterd.condor.worker")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    return list(sys.modules)
