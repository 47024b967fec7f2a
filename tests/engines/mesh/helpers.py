"""Builders for the inputs of the mesh's internal steps."""

import math

import numpy as np

import finebayes as fb
from finebayes.engines.mesh.compiler.compile import compile_query
from finebayes.engines.mesh.grid.coordinates import IDENTITY
from finebayes.engines.mesh.grid.mesh import EMPTY, Mesh
from finebayes.engines.mesh.refinement.size_function import MeshSizeFunction
from finebayes.ir.query import Budget, Query

UNLIMITED = Budget(math.inf, 1e9)


def build_query(nodes, targets, evidence=None, budget=UNLIMITED):
    return Query(fb.Network(nodes).model.variables, evidence or {}, tuple(targets), 1e-3, 1e-2, budget)


def compile_nodes(nodes, targets, evidence=None, **options):
    with np.errstate(all="ignore"):
        return compile_query(build_query(nodes, targets, evidence), **options)


def build_uniform_mesh(low, high, cell_count, order=8, atoms=EMPTY):
    edges = np.linspace(low, high, cell_count + 1)
    return Mesh(atoms, edges[:-1], edges[1:], order, importance=np.full(cell_count, 1 / cell_count))


def build_uniform_size_function(low, high):
    shares = np.full(16, 1 / 16)
    return MeshSizeFunction(np.linspace(low, high, 17), shares, shares, IDENTITY)


def compute_masses(mesh, density):
    return (density(mesh.grid) * mesh.lengths).ravel()
