"""The package as a user meets it: in new processes, outside the checkout, with no import."""

import json
import os
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import lockstep
from jobs import eventually, on_ranks, store

PRELUDE = """
import atexit, os, sys, time
import torch, torch.distributed as dist
"""


@pytest.fixture
def python(tmp_path):
    def run(program, *launcher, **variables):
        (tmp_path / "program.py").write_text(PRELUDE + textwrap.dedent(program))
        return subprocess.run(
            [sys.executable, *launcher, "program.py"],
            cwd=tmp_path,
            env={**os.environ, **variables},
            capture_output=True,
            text=True,
            timeout=180,
        )

    return run


def command(*arguments, **options):
    program = Path(sys.executable).with_name("lockstep")
    return subprocess.run(
        [program, *map(str, arguments)], capture_output=True, text=True, timeout=60, **options
    )


def test_the_package_under_test_is_an_installed_one():
    assert Path(lockstep.__file__).is_relative_to(sys.prefix)
    assert not Path(sys.prefix).is_relative_to(Path(__file__).parents[3])


def test_one_word_is_enough_under_torchrun(python):
    program = """
        assert "lockstep._library" not in sys.modules
        atexit.register(lambda: dist.barrier() or sys.stdout.write("met at exit\\n"))
        dist.init_process_group("lockstep")
        dist.barrier()
        assert "torch._dynamo" not in sys.modules
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
        x = torch.tensor([[2.0 * dist.get_rank() - 1]])
        for _ in range(50):
            (model(x) - (3 * x + 2)).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        sys.stdout.write(f"{model.module.weight.item():.3f} {model.module.bias.item():.3f}\\n")
    """
    torchrun = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")
    result = python(program, *torchrun, f"--master-port={free_port()}")
    assert result.returncode == 0, result.stderr
    assert sorted(result.stdout.splitlines()) == ["3.000 2.000"] * 2 + ["met at exit"] * 2


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_spawned_ranks_meet_by_each_method_and_exit_with_calls_in_flight(python):
    program = """
        def main(rank):
            for method in ("env://", os.environ["TCP"], f"file://{os.getcwd()}/store"):
                if dist.is_initialized():
                    dist.destroy_process_group()
                dist.init_process_group("lockstep", method, rank=rank, world_size=2)
                dist.all_reduce(x := torch.tensor([rank + 1]))
                assert x.item() == 3
            if rank == 0:
                dist.isend(torch.ones(1 << 20), 1)
            else:
                time.sleep(0.5)
                dist.recv(x := torch.zeros(1 << 20), 0)
                print(int(x.sum()))

        if __name__ == "__main__":
            torch.multiprocessing.spawn(main, nprocs=2)
    """
    tcp = f"tcp://127.0.0.1:{free_port()}"
    result = python(program, MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port()), TCP=tcp)
    assert (result.returncode, result.stdout) == (0, f"{1 << 20}\n"), result.stderr


@pytest.mark.parametrize("hosts", [1, 2])
def test_an_uncaught_exception_is_told_to_the_peers(python, hosts):
    program = f"""
        child = os.fork()
        rank = int(child == 0)
        os.environ["LOCKSTEP_HOST"] = str(rank % {hosts})
        method = f"file://{{os.getcwd()}}/store"
        dist.init_process_group("lockstep", method, rank=rank, world_size=2)
        dist.barrier()
        if rank == 1:
            dist.irecv(torch.ones(1), 0).get_future().then(lambda _: None)
            raise KeyError("no such shard")
        try:
            dist.barrier()
        except dist.DistBackendError as error:
            print(error)
        print("status", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    result = python(program)
    assert result.returncode == 0, result.stderr
    assert "rank 1 failed: KeyError: 'no such shard'" in result.stdout
    assert "status 1" in result.stdout


def test_registering_never_raises(monkeypatch):
    lockstep.register()
    monkeypatch.delattr(dist.Backend, "register_backend")
    with pytest.warns(UserWarning, match="could not register"):
        lockstep.register()


@on_ranks
def test_the_status_command_says_who_waits_for_whom(rank):
    if rank == 2:
        pid = int(store().get("pid"))
        eventually(lambda: "all_reduce" in command("status", pid).stdout)
        assert "rank 2" in command("status", pid).stdout
    elif rank == 0:
        store().set("pid", str(os.getpid()))
    dist.all_reduce(torch.ones(3))


def test_the_trace_command_explains_a_mismatch(dumps):
    @on_ranks
    def job(rank):
        with pytest.raises(lockstep.MismatchError):
            dist.broadcast(torch.ones(3), rank // 2)
        dist.barrier()

    job()
    result = command("trace", dumps, "--out", dumps / "hang.json")
    assert result.returncode == 0, result.stderr
    assert "different root" in result.stdout
    assert "broadcast" in json.dumps(json.loads((dumps / "hang.json").read_text()))


def test_the_command_explains_what_it_cannot_do(tmp_path):
    missing = command("trace", tmp_path / "nowhere")
    assert (missing.returncode, "nowhere" in missing.stderr) == (1, True)
    wrong = command("status", "soon")
    assert (wrong.returncode, "not a process id" in wrong.stderr) == (2, True)
    alone = command("train", env={"PATH": str(Path(sys.executable).parent)})
    assert (alone.returncode, "make install" in alone.stderr) == (2, True)


def test_the_command_hands_training_to_the_c_program_that_it_hides(tmp_path):
    (tmp_path / "lockstep").symlink_to("/bin/echo")
    path = f"{Path(sys.executable).parent}:{tmp_path}"
    assert command("train", "-n", "2", env={"PATH": path}).stdout == "train -n 2\n"
