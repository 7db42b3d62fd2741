"""The classes in which torch_geometric, diffusers and torchvision pass tensors around."""

import copy

import pytest
import torch

import anyshape
from anyshape import InputError
from models.evaluated import traced


def assert_close(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4)


@pytest.fixture
def geometric():
    return pytest.importorskip("torch_geometric")


def graph(geometric, nodes, edges):
    return geometric.data.Data(x=torch.randn(nodes, 4), edge_index=torch.randint(nodes, (2, edges)))


def test_a_graph_goes_in_and_comes_out(geometric):
    layer = geometric.nn.GCNConv(4, 4).eval().requires_grad_(False)

    def model(data):
        data.x = layer(data.x, data.edge_index) / data.num_nodes
        data.degree = data.num_edges / data.num_nodes
        return data

    shapes = [geometric.data.Data(x="n 4", edge_index="2 e")]
    compiled = anyshape.compile(model, (graph(geometric, 5, 7),), shapes=shapes)
    for ours in (graph(geometric, 1, 1), graph(geometric, 30, 90)):
        wanted, got = model(copy.deepcopy(ours)), compiled(ours)
        assert_close((got.x, got.degree, ours.x, ours.degree), (wanted.x, wanted.degree) * 2)
    with pytest.raises(InputError, match="input 'data': it has no 'edge_index', which the example had"):
        compiled(geometric.data.Data(x=torch.ones(2, 4)))


def test_a_batch_of_any_number_of_graphs(geometric):
    layer = geometric.nn.SAGEConv(4, 3).eval().requires_grad_(False)

    def model(batch):
        return geometric.nn.global_mean_pool(layer(batch.x, batch.edge_index), batch.batch, batch.num_graphs)

    def batch(*sizes):
        return geometric.data.Batch.from_data_list([graph(geometric, n, 2 * n) for n in sizes])

    for shapes in (None, [{"x": "n 4", "edge_index": "2 e", "batch": "n"}]):
        compiled = traced(model, (batch(3, 4),), shapes)
        for given in (batch(1), batch(2, 9, 4, 6)):
            assert_close(compiled(given), model(given))


def test_a_graph_with_several_kinds_of_node(geometric):
    def data(users, films):
        made = geometric.data.HeteroData()
        made["user"].x, made["film"].x = torch.randn(users, 4), torch.randn(films, 4)
        made["user", "rates", "film"].edge_index = torch.stack([torch.randint(n, (6,)) for n in (users, films)])
        return made

    def model(given):
        source, target = given.edge_index_dict["user", "rates", "film"]
        return given["film"].x.index_add(0, target, given.x_dict["user"][source]) * given["user"].num_nodes

    compiled, other = traced(model, (data(3, 5),)), data(8, 2)
    assert_close(compiled(other), model(other))


def test_an_output_of_diffusers_that_holds_a_distribution():
    diffusers = pytest.importorskip("diffusers")
    vae = diffusers.AutoencoderKL(block_out_channels=(4,), norm_num_groups=2, mid_block_add_attention=False).eval()
    compiled, x = traced(vae.encode, (torch.randn(1, 3, 8, 8),), ["1 3 h w"]), torch.randn(1, 3, 5, 11)
    got, wanted = compiled(x).latent_dist, vae.encode(x).latent_dist
    assert_close((got.mean, got.std), (wanted.mean, wanted.std))
