from podrace.core.seeding import RandomStreams


def test_runs_purposes_and_incarnations_share_no_env_seed():
    streams = [
        (RandomStreams(0), "env"),
        (RandomStreams(1), "env"),
        (RandomStreams(0), "evaluation"),
        (RandomStreams(0, 1), "env"),
    ]
    seeds = [seed for stream, purpose in streams for seed in stream.seeds(purpose, range(256))]
    assert len(set(seeds)) == 1024
    assert all(0 <= seed < 2**31 for seed in seeds)


def test_an_envs_seed_does_not_depend_on_who_hosts_it():
    assert RandomStreams(0).seeds("env", range(8))[5:] == RandomStreams(0).seeds("env", range(5, 8))
