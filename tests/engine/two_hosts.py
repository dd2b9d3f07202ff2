"""One of the two processes of `test_devices.py`: its arguments are the port, its rank and a file for its results."""

import sys

import jax
import numpy as np

import jaxlearn as jl


def main(port, rank, path):
    jax.config.update("jax_num_cpu_devices", 2)
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
    key, learner, everyone = jax.random.key(0), jl.SmoothFictitiousPlay(0.3, 0.1), jax.devices()
    games = jl.games.random(key, (2, 3), 12)

    # The games of the second call are themselves spread over both hosts.
    half = jl.play(games, learner, 64, key=key, devices=everyone)
    sharding = jax.NamedSharding(half.ok.sharding.mesh, jax.P("runs"))
    run = jl.play(jl.Game(*jax.device_put(games.payoffs, sharding)), learner, 36, resume=half)
    assert len(run.to_pandas()) == 12 * 5 and "12 runs" in repr(jl.gather(run)) and repr(run)
    np.savez(
        path,
        own=np.concatenate([shard.data for shard in run.regret[0].addressable_shards]),
        whole=jl.gather(run).regret[0],
        uneven=jl.gather(jl.play(jl.games.random(key, (2, 3), 7), learner, 9, devices=everyone).regret[0]),
        slope=jax.grad(lambda rate: jl.play(games, jl.Hedge(rate), 20, devices=everyone).regret[0].mean())(0.1),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
