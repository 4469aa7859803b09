"""Forward-mode derivatives: how small changes to the state and to the pre-activations pass through a tick."""

from streamkernl.jit import Cube, Lane, Matrix, Real, kernel, lanes, multiply, subroutine, total
from streamkernl.jit.dispatch import by_flag
from streamkernl.network.block import input_weights
from streamkernl.network.layer import Layer, add_recurrent


@kernel
def add_from_below(layer: Layer, net_tangents: Cube, below: Cube) -> None:
    """Add the effect of the tangents of the layer below."""
    for index in range(len(layer.blocks)):
        block = layer.blocks[index]
        multiply(net_tangents[:, block.first_gate :], input_weights(block), below[:, 0], True, False)


def _apply_diagonal(layer: Layer, tangent: Matrix, net_tangent: Matrix, j: Lane) -> None:
    for v in range(layer.variables):
        tangent[v, j] *= layer.tape.state_jacobian[0, v, j]
    for gate in range(layer.gates):
        tangent[layer.driven[gate], j] += layer.tape.gate_jacobian[0, gate, j] * net_tangent[gate, j]


def _apply_coupled(layer: Layer, tangent: Matrix, net_tangent: Matrix, j: Lane) -> None:
    for v in range(layer.variables):
        product = layer.tape.state_jacobian[0, v, j] * tangent[v, j]
        for u in range(layer.variables):
            product += layer.tape.cross_jacobian[0, v * layer.variables + u, j] * tangent[u, j]
        for gate in range(layer.gates):
            product += layer.tape.gate_jacobian[0, v * layer.gates + gate, j] * net_tangent[gate, j]
        layer.cross_terms[v, j] = product
    for v in range(layer.variables):
        tangent[v, j] = layer.cross_terms[v, j]


_apply_jacobians = by_flag("is_coupled", _apply_coupled, _apply_diagonal)


@subroutine
def push_forward(layer: Layer, tangents: Cube, net_tangents: Cube) -> None:
    """Move `tangents` [row, variable, unit] on by a tick, with `net_tangents` [row, gate, unit] from elsewhere."""
    add_recurrent(layer, net_tangents, tangents[:, 0], True, False)
    for row in range(len(tangents)):
        for j in lanes(layer.units):
            _apply_jacobians(layer, tangents[row], net_tangents[row], j)
            for v in range(1, layer.variables):
                tangents[row, 0, j] += layer.tape.output_jacobian[0, v, j] * tangents[row, v, j]


@kernel
def effect_on_loss(top: Layer, tangent: Matrix) -> Real:
    effect = 0.0
    for j in lanes(top.units):
        effect += top.grad_output[0, 0, j] * tangent[0, j]
    return total(effect)
