import math
from pathlib import Path

from chaos import checks
from chaos.evidence import Evidence, Run, Strike
from chaos.faults import WEIGHTS, schedule
from chaos.plan import MAX_RUNNING, RATE, Plan


def failing(evidence):
    return {finding.title for finding in checks.examine(evidence) if finding.violations}


def test_a_short_trial_keeps_every_guarantee_and_doctored_evidence_breaks_each(programs):
    sizes = ["--tasks", "5000", "--records", "100", "--faults", "6", "--gap", "0.7", "--lease", "5"]
    env = {"PYTHONPATH": str(Path(__file__).parents[1]), "TMPDIR": str(programs.folder)}
    trial = programs.start("-m", "chaos", *sizes, "--runs", "21", "--keep", env=env)
    try:
        assert trial.wait(100) == 0, trial.output()
    finally:
        trial.terminate()
        trial.wait()

    (folder,) = programs.folder.glob("pbqueue-chaos-*")
    evidence = Evidence(folder)
    assert evidence.facts["dropped"]
    assert not failing(evidence)

    side, nobody = evidence.side, 0
    side["narrow"] += [Run(-1 - n, nobody, 1, 2) for n in range(MAX_RUNNING + 1)]
    side["paced"] += [Run(-1 - n, nobody, 1, 2, 1) for n in range(RATE + 1)]
    for name, copies in (("tenants", 3), ("left", 4), ("debounced", 2), ("costly", 72)):
        side[name] += [Run(-12 * (n + 1), nobody, 1, 2, 1) for n in range(copies)]
    side["grouped"].insert(0, Run(80_000, nobody, 1, 2))
    side["children"].append(Run(0, nobody, 1, 2))
    side["parents"] = [run._replace(end=math.inf) for run in side["parents"]]
    evidence.facts["write_backs"] = {"1": 99, "2": 1}
    evidence.facts["memory"] = [40, 40, 60, 80]
    evidence.workflow["called"]["0-first"].append(("again", Run(0, nobody, math.inf)))
    evidence.workflow["child"]["0-a"].append(("another", Run(0, nobody, 1)))
    result, chunks = evidence.facts["runs"][0]
    del result[-1][0], chunks[0]
    evidence.complaints.append("a crash")
    assert failing(evidence) == {finding.title for finding in checks.examine(evidence)}

    evidence.strikes[nobody] = [Strike("kill", 0, 0)]
    assert "reruns" in failing(evidence)
    evidence.strikes[nobody] = [Strike("kill", 1.5, 1.5)]
    assert "reruns" not in failing(evidence)


def test_the_seed_decides_the_faults_and_every_kind_is_among_them():
    assert schedule(Plan(seed=1)) == schedule(Plan(seed=1)) != schedule(Plan(seed=2))
    assert {kind for _, kind, _ in schedule(Plan(faults=len(WEIGHTS)))} == set(WEIGHTS)
