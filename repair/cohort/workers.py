"""Running one function over many jobs, in local processes or on a Dask cluster. A worker's death costs one job."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, suppress
from itertools import islice
from multiprocessing.connection import Connection

from repair.errors import InputError
from repair.parallel import cores

Job = Callable[[], str]
"""Gives the cause of its failure, or nothing."""
Outcomes = Generator[tuple[str, str], None, None]
"""Each job's name and what it gave, as they finish."""

_DIED = "its worker died, as it does when memory runs out"


def in_processes(jobs: Mapping[str, Job], count: int) -> Outcomes:
    """Each process has a pool of its own, because a death breaks a whole pool and hides whose job it was."""
    context, waiting, running = multiprocessing.get_context("spawn"), iter(jobs), dict[Future, tuple]()
    threads = max(cores() // count, 1) if count > 1 else None
    lifeline, held = context.Pipe(duplex=False)
    with lifeline, ExitStack() as pools, held:

        def start(name: str, pool: ProcessPoolExecutor | None = None) -> None:
            pool = pool or pools.enter_context(ProcessPoolExecutor(1, context, _begin, (lifeline, threads)))
            try:
                running[pool.submit(jobs[name])] = name, pool
            except BrokenProcessPool:
                start(name)

        for name in islice(waiting, count):
            start(name)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                name, pool = running.pop(future)
                for following in islice(waiting, 1):
                    start(following, pool)
                yield name, _DIED if isinstance(future.exception(), BrokenProcessPool) else future.result()


def on_cluster(jobs: Mapping[str, Job], address: str) -> Outcomes:
    """The scheduler gives a dead worker's job to another, and gives up on a job that has killed several."""
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError as error:
        raise InputError('--scheduler needs Dask: in RepAir\'s folder, run pip install ".[dask]"') from error
    # Dask logs tracebacks of the failures that are named in one line below.
    logging.getLogger("distributed.client").addFilter(lambda record: not record.exc_info)
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"no Dask scheduler answers at {address} ({error})") from error
    with client:
        names = {client.submit(job, pure=False): name for name, job in jobs.items()}
        for future in as_completed(names, loop=client.loop):
            try:
                cause = future.result()
            except KilledWorker:
                cause = _DIED
            except CancelledError as error:
                raise OSError(f"the scheduler at {address} was lost; the same command resumes the batch") from error
            except Exception as error:
                raise OSError(f"the cluster cannot run a job ({error!r}): has it this version of RepAir?") from error
            name = names.pop(future)
            future.release()  # or the job would be run again if the worker that holds its result died
            yield name, cause


def _begin(lifeline: Connection, threads: int | None) -> None:
    """The worker ends when the batch lets go of the lifeline, even by being killed."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if threads:
        os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    threading.Thread(target=watch, daemon=True).start()
