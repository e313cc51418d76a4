"""Deploys, rollbacks, the status and the export. `live.admin` has a service running, and `otree` has none."""

import hashlib
import stat
from pathlib import Path

import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

import otree_cli
from otree_cli.core.errors import InputError
from otree_cli.service import admin, policies

YOUNG = {"age": 20, "city": "Oslo", "income": 100}
ACTIONS = ("mail", "None")


@pytest.fixture
def rule(log):
    otree_cli.fit(log, algo="rule")[0].save("rule.otree")
    return f"rule-{hashlib.sha256(Path('rule.otree').read_bytes()).hexdigest()[:8]}"


def deploy(service, name="rule.otree", force=False):
    return service.admin(admin.deploy, Path(name), force, service.notices.append)


def rollback(service):
    return service.admin(admin.rollback, print)


def test_a_deploy_and_a_rollback_take_effect_and_each_event_names_its_policy(live, rule, otree):
    service = live(epsilon=0, control="None", control_share=0)
    service.play(60, lambda: (YOUNG, ACTIONS, "None"))
    pending = service.rank(YOUNG, ACTIONS)
    assert deploy(service) == ["thompson", rule]
    assert deploy(service) == [rule, rule]
    assert service.chances(YOUNG, ACTIONS)["mail"] == 1
    assert service.rank(YOUNG, ACTIONS, eventId=pending["eventId"]) == pending
    service.wait()
    assert rollback(service) == [rule, "thompson"]
    service.wait()
    assert service.health["learned"] == 62  # It has caught up.
    assert service.rank(YOUNG, ACTIONS)["rewardActionId"] == "None"
    with pytest.raises(InputError, match="no policy from before thompson"):
        rollback(service)
    service.wait()
    otree("admin export live.db --out log.csv")
    assert pd.read_csv("log.csv").policy_id.tolist() == ["thompson"] * 61 + [rule, "thompson"]


def test_a_restart_with_the_same_command_does_not_undo_a_deploy(live, rule, otree):
    live(algo="linucb").stop()
    assert f"{rule} is in use" in otree("admin deploy live.db rule.otree").stdout
    service = live(algo="linucb")
    assert service.learner.id == rule
    assert "stays in use" in service.notices[0]
    status = otree("admin status live.db --json")
    assert (status["running"], status["policy_id"], status["earlier_policies"]) == (True, rule, ["linucb"])
    service.stop()
    assert "linucb is in use again" in otree("admin rollback live.db").stdout
    assert "Service:  stopped\nPolicy:   linucb" in otree("admin status live.db").stdout


def test_only_the_latest_policies_files_are_kept(live, monkeypatch):
    monkeypatch.setattr(policies, "KEPT_POLICIES", 3)
    service = live()
    for epsilon in (0.1, 0.2, 0.3, 0.4):
        otree_cli.new_policy(epsilon=epsilon).save("p.otree")
        deploy(service, "p.otree")
    assert [rollback(service) and service.learner.ranker.decider.epsilon for _ in range(2)] == [0.3, 0.2]
    assert service.store.scalar("SELECT count(file) FROM policies") == 3


def test_an_unsound_policy_needs_force(live, log, otree):
    policy, report = otree_cli.fit(log.assign(paid=log.reward), algo="rule")
    assert report.verdict == "withheld"
    policy.save("leak.otree")
    assert "`leak`" in otree("serve new.db --policy leak.otree --port 0", code=2).stderr
    assert not Path("new.db").exists()
    live().stop()
    for command in ["serve live.db --port 0 --policy", "admin deploy live.db"]:
        assert "--force" in otree(f"{command} leak.otree", code=2).stderr
    otree("admin deploy live.db leak.otree --force")
    assert any("may be unsound" in notice for notice in live(policy="leak.otree").notices)


def test_a_policy_that_would_refuse_the_traffic_needs_force(live, rule):
    service = live()
    service.rank({"age": "young"}, ACTIONS, eventId="e")
    with pytest.raises(InputError, match=r"would refuse a recent request, 'e'.*not a number"):
        deploy(service)
    assert service.learner.id == "thompson"
    assert deploy(service, force=True)[1] == rule


def test_an_order_that_fails_halfway_changes_nothing(live, rule, monkeypatch):
    service = live()
    add = policies.add
    monkeypatch.setattr(policies, "add", lambda *arguments: [add(*arguments), 1 / 0])
    with pytest.raises(InputError, match="failed: division by zero"):
        deploy(service)
    assert (service.learner.id, admin.status(Path("live.db"))["policy_id"]) == ("thompson", "thompson")
    assert service.store.scalar("SELECT count(*) FROM orders") == 0


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_an_export_is_the_same_log_and_its_text_stays_text(live, segments, otree, name):
    service = live()
    service.play(300, segments)
    service.rank({"note": "=1+1", "policy_id": 2**60 + 1, "tags": ["x", "y"]}, "abc")
    service.wait()
    service.rank()
    assert "1 event(s) in live.db are left out" in otree(f"admin export live.db --out {name}").stderr
    table = pd.read_csv(name, dtype={"context.policy_id": str}) if "csv" in name else pd.read_parquet(name)
    last = table.iloc[-1]
    assert (last.note, last["context.policy_id"]) == ("'=1+1" if "csv" in name else "=1+1", str(2**60 + 1))
    assert str(last.event_time).startswith("2024-06-01")
    assert stat.S_IMODE(Path(name).stat().st_mode) == 0o600
    exported, stored = (otree_cli.fit(log, algo="rule")[1] for log in (name, "live.db"))
    assert (exported.rows, exported.time, exported.verdict) == (301, "event_time", "gain")
    assert exported.logged.value == pytest.approx(stored.logged.value)
    assert "policy_id" not in exported.features


def test_wrong_arguments_name_their_cause(live, otree):
    live().stop()
    Path("notes.txt").write_text("keep me")
    for command, cause in {
        "status none.db": "no such file",
        "rollback notes.txt": "no database of `otree serve`",
        "deploy live.db notes.txt": "not a policy file",
        "deploy live.db live.db": "its own policy already",
        "export live.db --out log.xlsx": ".csv, .tsv, .csv.gz or .parquet",
        "export live.db --out log.csv": "no event whose wait",
        "prune live.db --before 01/02/2026": "such as 2026-03-01",
        "forget live.db alice": "FEATURE=VALUE",
    }.items():
        assert cause in otree(f"admin {command}", code=2).stderr
    assert {path.name for path in Path().iterdir()} <= {
        "notes.txt",
        *(f"live.db{end}" for end in ("", "-lock", "-wal", "-shm")),
    }


def test_the_metrics_have_a_bounded_number_of_labels(live):
    service = live()
    for number in range(40):
        service.rank({}, ['a "quoted" \\ name' if number < 10 else f"item {number}"], eventId=str(number))
        service.send(f"/nothing/{number}")
    service.wait()
    service.reward("0", 4)
    families = text_string_to_metric_families(service.send("/metrics", method="GET")[1])
    found = {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}
    assert (
        found["otree_requests_total", "/rank", "201"] == found["otree_requests_total", "other", "404"] == 40
    )
    assert found["otree_request_seconds_count", "/rank"] == 40
    assert (found["otree_mean_reward",], found["otree_late_rewards_total",]) == (0.1, 1)
    assert found["otree_policy_info", "thompson", "thompson"] == 1
    shares = {key[1]: share for key, share in found.items() if key[0] == "otree_action_share"}
    assert (len(shares), sum(shares.values()), shares['a "quoted" \\ name']) == (21, pytest.approx(1), 0.25)
