import numpy as np
import pytest
from sklearn.neural_network import MLPClassifier

from trimtab.probe.page import ACCESS, WINDOW
from trimtab.rules.patterns import network, routes, synthetic, training
from trimtab.rules.patterns.features import features


def test_the_shipped_weights_name_windows_that_they_have_not_seen():
    windows, labels = synthetic.examples(600, seed=5)
    named = [network.names_of(row) for row in network.classify(windows)]
    for group in network.GROUPS:
        assert np.mean([a[group] == b[group] for a, b in zip(named, labels, strict=True)]) > 0.97


@pytest.mark.filterwarnings("ignore:Stochastic")
def test_numpy_gives_what_scikit_learn_does():
    values = features(synthetic.examples(100, seed=5)[0])
    fitted = MLPClassifier((5,), max_iter=5, random_state=0).fit(values, values[:, :3] > 0.3)
    assert network.evaluate(training.layers_of(fitted), values) == pytest.approx(fitted.predict_proba(values))


def test_garbage_and_empty_windows_give_probabilities():
    windows = np.frombuffer(np.random.default_rng(0).bytes(20 * WINDOW * ACCESS.itemsize), ACCESS)
    found = network.classify(np.concatenate([windows, np.zeros(WINDOW, ACCESS)]).reshape(-1, WINDOW))
    assert found.sum(axis=1) == pytest.approx(len(network.GROUPS))


def lookups(seed):
    """Each goes through the same two index blocks, so the last block alone does not tell the next."""
    leaves = np.random.default_rng(seed).permutation(np.arange(10, 2010))
    return np.array([(1, 2, leaf) for leaf in leaves], np.uint64).ravel() | np.uint64(1 << 40)


def test_a_route_that_repeats_is_foreseen_despite_strays():
    route = lookups(0)
    predictor = routes.Predictor(routes.train([lookups(1), route]))
    state, sure = predictor.locate(np.insert(route[900:923], 9, 77777))
    assert sure > 0.7
    assert predictor.forecast(state, 500).tolist() == route[922:1422].tolist()
    assert predictor.forecast(state, 10**6)[-1] == route[-1]


def test_another_route_is_not():
    order = np.random.default_rng(0).permutation(5000).astype(np.uint64)
    predictor = routes.Predictor(routes.train([order]))
    assert predictor.locate(np.sort(order)[::7][:24])[1] < 0.1
    assert predictor.locate(order[:24] + np.uint64(10**6)) == (None, 0)
