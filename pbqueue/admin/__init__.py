"""What someone on call needs. The command line and the dashboard are thin faces on this.

Each function takes a `Connection` first, and has an asyncio twin with an `a` in front.
"""

from pbqueue.admin.checkup import Finding, adoctor, doctor
from pbqueue.admin.diagnosis import awhy, why
from pbqueue.admin.failures import Cause, acauses, aretry_cause, causes, pattern_of, retry_cause
from pbqueue.admin.health import Problem, aproblems, problems
from pbqueue.admin.lookup import afind_task, find_task
from pbqueue.admin.metrics import PROMETHEUS_TYPE, aprometheus, prometheus
from pbqueue.admin.runs import RunInfo, arun_info, run_info

__all__ = [
    "PROMETHEUS_TYPE",
    "Cause",
    "Finding",
    "Problem",
    "RunInfo",
    "acauses",
    "adoctor",
    "afind_task",
    "aproblems",
    "aprometheus",
    "aretry_cause",
    "arun_info",
    "awhy",
    "causes",
    "doctor",
    "find_task",
    "pattern_of",
    "problems",
    "prometheus",
    "retry_cause",
    "run_info",
    "why",
]
