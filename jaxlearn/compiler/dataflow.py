"""Finds which variables of a graph are computed from which, over any number of turns of its loops."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from jaxlearn.compiler.graph import Block, Node, Variable

Edges = Mapping[Variable, Sequence[Variable]]

_UPDATES = ("dynamic_update_slice", "scatter")


def sources(function: Block) -> dict[Variable, list[Variable]]:
    """For each variable, those that it is directly computed from."""
    return dict(edge for node in function.all_nodes() for edge in _sources_in(node))


def _sources_in(node: Node) -> Iterator[tuple[Variable, list[Variable]]]:
    if node.name == "cond":
        for place, output in enumerate(node.outputs):
            yield output, [*node.inputs, *(branch.results[place] for branch in node.blocks)]
    elif node.blocks:
        *tests, body = node.blocks
        carried = node.params["carried"]
        for place, (parameter, given) in enumerate(zip(body.parameters, node.inputs, strict=True)):
            yield parameter, [given, body.results[place]] if place < carried else [given]
        for place, output in enumerate(node.outputs):
            last = body.parameters[place] if place < carried else body.results[place]
            yield output, [last, *(test.results[0] for test in tests)]
    else:
        for output in node.outputs:
            yield output, list(node.inputs)


def upstream(edges: Edges, variables: Iterable[Variable]) -> set[Variable]:
    """`variables`, and all that they are computed from."""
    reached = set(variables)
    pending = list(reached)
    while pending:
        for source in edges.get(pending.pop(), ()):
            if source not in reached:
                reached.add(source)
                pending.append(source)
    return reached


def downstream(edges: Edges, variables: Iterable[Variable]) -> set[Variable]:
    """`variables`, and all that is computed from them."""
    readers: dict[Variable, list[Variable]] = {}
    for variable, read in edges.items():
        for source in read:
            readers.setdefault(source, []).append(variable)
    return upstream(readers, variables)


def simplify(function: Block) -> None:
    """Removes what no result needs, and delays each update of an array until the old one has been read."""
    _prune(function, upstream(sources(function), function.results))


def _prune(block: Block, needed: set[Variable]) -> None:
    block.nodes = [node for node in block.nodes if not needed.isdisjoint(node.outputs)]
    for node in block.nodes:
        if node.blocks:
            _prune_operands(node, needed)
        for inner in node.blocks:
            _prune(inner, needed)
    block.nodes = _with_late_updates(block.nodes)


def _prune_operands(node: Node, needed: set[Variable]) -> None:
    def kept(variables: Sequence[Variable], flags: Sequence[bool]) -> list[Variable]:
        return [variable for variable, flag in zip(variables, flags, strict=True) if flag]

    returned = [output in needed for output in node.outputs]
    bodies = node.blocks
    if node.name != "cond":
        bodies = node.blocks[-1:]
        given = [parameter in needed for parameter in bodies[0].parameters]
        carried = node.params["carried"]
        returned[:carried] = given[:carried]
        node.params["carried"] = sum(given[:carried])
        node.inputs = kept(node.inputs, given)
        for block in node.blocks:
            block.parameters = kept(block.parameters, given)
    node.outputs = kept(node.outputs, returned)
    for body in bodies:
        body.results = kept(body.results, returned)


def _with_late_updates(nodes: Sequence[Node]) -> list[Node]:
    """An update can be made in place only if it is the last use of its array."""
    ordered: list[Node] = []
    waiting: dict[Variable, Node] = {}

    def place(node: Node) -> None:
        pending = [node]
        while pending:
            read = (*pending[-1].inputs, *pending[-1].captured())
            missing = next((variable for variable in read if variable in waiting), None)
            if missing is None:
                ordered.append(pending.pop())
            else:
                pending.append(waiting.pop(missing))

    for node in nodes:
        if node.name.startswith(_UPDATES):
            waiting[node.outputs[0]] = node
        else:
            place(node)
    while waiting:
        place(waiting.pop(next(iter(waiting))))
    return ordered
