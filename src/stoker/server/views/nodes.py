"""The ranks of a job on several nodes, as the API shows them."""

from collections.abc import Mapping
from dataclasses import replace

from stoker.engine.gang_ends import has_failed
from stoker.engine.state import State
from stoker.model.attempts import Attempt, Gang, Node
from stoker.model.placements import Placement, StartStep
from stoker.model.reasons import Reason
from stoker.model.usage import Progress
from stoker.protocol.views import NodeState, NodeView
from stoker.server.views.jobs import (
    current_load,
    load_view,
    placement_view,
    progress_view,
    reason_view,
    usage_view,
)


def node_views(
    state: State, attempt: Attempt, progress: Mapping[int, Progress], may_read_log: bool
) -> list[NodeView]:
    if (gang := attempt.gang) is None:
        return []
    hours = max(0.0, (attempt.ended_at or state.now) - attempt.assigned_at) / 3600
    return [
        NodeView(
            **placement_view(placement),
            address=node.address,
            state=_state_of(state, gang, node, placement),
            exit_code=node.outcome.exit_code if node.outcome else None,
            reason=reason_view(_own_failure(node), may_read_log),
            usage=usage_view(node.usage),
            load=load_view(current_load(state, placement)),
            progress=progress_view(progress.get(placement.rank) or node.usage.progress),
            cost=placement.hourly_cost and round(placement.hourly_cost * hours, 6),
        )
        for placement, node in zip(attempt.placements, gang.nodes, strict=True)
    ]


def _state_of(state: State, gang: Gang, node: Node, placement: Placement) -> NodeState:
    if node.outcome and node.outcome.reason is None:
        return "succeeded"
    if node.outcome:
        is_lost = node.has_left and node.outcome.exit_code is None
        return "lost" if is_lost else "failed" if has_failed(node) else "stopped"
    if state.workers[placement.worker].silent_s(state.now):
        return "silent"
    if placement.stop or node.is_stopping:
        return "stopping"
    if gang.step is StartStep.PREPARE:
        return "ready" if node.done >= StartStep.PREPARE else "preparing"
    return "running" if gang.step is StartStep.RUN else "booking"


def _own_failure(node: Node) -> Reason | None:
    outcome = node.outcome
    if outcome and outcome.reason and has_failed(node):
        return replace(outcome.reason, quote=outcome.last_error)
    return None
