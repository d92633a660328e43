"""Which of the hooks that match by name are to run."""

from collections.abc import Mapping

from msgspec.structs import replace

from turnlog.actors.worker import Job
from turnlog.events.permissions import Policy, Rule, judge, reach_of
from turnlog.events.state import Call


def chosen(job: Job, candidates: Mapping[int, Call | None]) -> list[int]:
    """The indexes of the hooks whose condition holds for their call. A hook that is listed twice counts once."""
    distinct: dict[object, int] = {}
    for index, call in candidates.items():
        hook = job.resources.hooks[index]
        if not hook.only_if or _rule_matches(job, call, Rule(hook.only_if, hook.project_dir)):
            what = (hook.describe(), hook.project_dir) if isinstance(hook.run, str) else id(hook.run)
            distinct.setdefault((what, hook.background, hook.on_failure), index)
    return list(distinct.values())


def _rule_matches(job: Job, call: Call | None, rule: Rule) -> bool:
    """The rule is matched as a deny rule would be, so that a guard also sees the calls that only may concern it."""
    spec = job.state.spec(call) if call else None
    if call is None or spec is None:
        return True
    reach = reach_of(call.check.reach if call.check else None)
    cwd, home = job.resources.policy.cwd, job.resources.policy.home
    bare = Policy(mode="bypassPermissions", cwd=cwd, home=home)
    return judge(replace(bare, deny=(rule,)), spec, reach) != judge(bare, spec, reach)
