"""Finds the teams that can replay together, and tells them when a transfer intrudes."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import networkx as nx

from clustersim.engine.inputs import Rank, Transfer
from clustersim.engine.replay import Team
from clustersim.engine.streams import Machine
from clustersim.ops.collectives import Collective
from clustersim.ops.steps import Block, Program, Task, collectives_of


class Teams:
    def __init__(self, machine: Machine, spells: Sequence[Sequence[Rank]]) -> None:
        """`spells` has the ranks as they are before the first change of speeds or routes, and after each."""
        self.of_gpu: dict[int, Team] = {}
        self._machine = machine
        self._on_link: dict[int, list[Team]] = defaultdict(list)
        self._on_links_of: dict[Transfer, list[Team]] = {}

        programs = {id(gpu.rank.program): gpu.rank.program for gpu in machine.gpus.values()}
        in_blocks = {key: _block_collectives(program) for key, program in programs.items()}
        transfers = {
            index: [
                ranks[index].transfers[each] for ranks in spells for each in in_blocks[id(gpu.rank.program)]
            ]
            for index, gpu in machine.gpus.items()
        }
        coupled: nx.Graph[int] = nx.empty_graph(machine.gpus)
        for members in {transfer.members for own in transfers.values() for transfer in own}:
            nx.add_star(coupled, members)
        for indices in nx.connected_components(coupled):
            self._form(sorted(indices), {transfer for index in indices for transfer in transfers[index]})
        for teams in {tuple(teams) for teams in self._on_link.values() if len(teams) > 1}:
            for team in teams:
                team.neighbours += [
                    other for other in teams if other is not team and other not in team.neighbours
                ]
        machine.on_start, machine.on_end = self._on_start, self._on_end

    def _form(self, indices: list[int], transfers: set[Transfer]) -> None:
        groups_on_link: dict[int, set[frozenset[int]]] = defaultdict(set)
        for transfer in transfers:
            members = frozenset(transfer.members)
            for link, _ in transfer.links:
                groups_on_link[link].add(members)
        # Segments are replayed one after another. That holds only if two transfers from different segments
        # cannot be on one link at once, which a member in common guarantees.
        if any(a.isdisjoint(b) for groups in groups_on_link.values() for a, b in combinations(groups, 2)):
            return
        quorum = min((len(transfer.members) for transfer in transfers), default=1)
        team = Team([self._machine.gpus[index] for index in indices], quorum)
        self.of_gpu.update(dict.fromkeys(indices, team))
        for link in groups_on_link:
            self._on_link[link].append(team)

    def _on_start(self, transfer: Transfer) -> bool:
        if transfer not in self._on_links_of:
            teams = (team for link, _ in transfer.links for team in self._on_link.get(link, ()))
            self._on_links_of[transfer] = list(dict.fromkeys(teams))
        disturbed = []
        for team in self._on_links_of[transfer]:
            team.transfers_on_links += 1
            if team.holds_links:
                disturbed.append(team)
        for member in transfer.members:
            if (own := self.of_gpu.get(member)) and self._machine.gpus[member] in own.parked:
                disturbed.append(own)
        for team in disturbed:
            team.interrupt()
        return bool(disturbed)

    def _on_end(self, transfer: Transfer) -> None:
        for team in self._on_links_of[transfer]:
            team.transfers_on_links -= 1


def _block_collectives(program: Program) -> list[Collective]:
    distinct = {id(task.steps): task.steps for task in program}
    blocks = tuple(step for steps in distinct.values() for step in steps if isinstance(step, Block))
    return collectives_of((Task("blocks", blocks),))
