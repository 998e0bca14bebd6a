"""A job in the terms of its own framework: whether that can run it, and the text to give it."""

from clustersim.formats.megatron import check_megatron_runs, workload_to_args
from clustersim.formats.megatron.releases import version_warnings
from clustersim.formats.torchtitan.writer import check_torchtitan_runs, workload_to_toml
from clustersim.spec.errors import InputError
from clustersim.spec.job import Job
from clustersim.spec.workload import Workload


class LayoutError(InputError):
    """No version or option of the framework runs this layout."""


def check_runs(job: Job) -> None:
    if job.workload.framework.name == "megatron":
        check_megatron_runs(job.workload)
        return
    try:
        check_torchtitan_runs(job)
    except InputError as error:
        raise LayoutError(error.key, error.problem) from None


def framework_warnings(job: Job) -> list[str]:
    """Why the job's framework would not start it. Megatron is asked only if a version is named."""
    workload = job.workload
    if workload.framework.name == "megatron":
        return version_warnings(workload, workload.framework.version) if workload.framework.version else []
    try:
        check_torchtitan_runs(job)
    except InputError as error:
        return [f"this job is simulated, but would not run as it is: {error}"]
    return []


def own_file(workload: Workload) -> tuple[str, str]:
    """What the form is called, and the text. Raises InputError if the framework cannot run the workload."""
    if workload.framework.name == "megatron":
        return "Megatron-LM's arguments", workload_to_args(workload)
    return "torchtitan's TOML", workload_to_toml(workload).text


def keeps_framework(before: Workload, after: Workload) -> bool:
    """False for a change that torchtitan cannot make to a job that it runs. Megatron's may go beyond it."""

    def is_written(workload: Workload) -> bool:
        try:
            return bool(own_file(workload))
        except InputError:
            return False

    return before.framework.name == "megatron" or is_written(after) or not is_written(before)
