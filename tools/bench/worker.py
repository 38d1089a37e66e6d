"""A process that runs cells, so that a crash or a hang costs only one of them."""

import gc
import multiprocessing
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection

import torch

from measure import describe
from results import Result

Job = Callable[[], Result]


def serve(pipe: Connection) -> None:
    gc.freeze()  # The collection after each cell need not look through PyTorch's modules.
    while True:
        job = pipe.recv()
        try:
            result = job()
        except Exception as error:
            traceback.print_exc()  # A result keeps only the start of the message.
            result = {"failure": describe(error)}
        if torch.cuda.is_initialized():
            gc.collect()
            torch.cuda.synchronize()  # A kernel's fault spoils the context, and ends this process.
            torch.cuda.empty_cache()
        pipe.send(result)


class Worker:
    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.start()

    def start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs,))
        self.process.start()
        theirs.close()

    def stop(self) -> None:
        self.process.kill()
        self.process.join()

    def run(self, job: Job) -> Result:
        try:
            self.pipe.send(job)
            if self.pipe.poll(self.timeout):
                result: Result = self.pipe.recv()
                return result
            failure = f"it took more than {self.timeout:g} s"
        except (EOFError, ConnectionError):
            failure = "its process died"
        self.stop()
        self.start()
        return {"failure": failure}
