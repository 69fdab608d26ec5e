import numpy as np
import pytest
from skimage import data
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from manyfit import InputError, KernelSVC, load, save, vision
from manyfit.vision.catalog import make_descriptor, resolve_descriptor_names
from manyfit.vision.samples import write_samples

NAMES = [name for name in vision.DESCRIPTORS if name != "pretrained"]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    files = sorted(write_samples(tmp_path_factory.mktemp("samples"), 9).glob("*/*.jpg"))
    return np.array(files), np.array([file.parent.name for file in files])


@pytest.mark.parametrize("name", NAMES)
def test_descriptor_is_a_transformer_that_separates_classes(name, samples, tmp_path):
    (files, labels), descriptor = samples, clone(make_descriptor(name, seed=0))
    is_test = np.arange(len(files)) % 3 == 0
    model = make_pipeline(descriptor, KernelSVC(metric=descriptor.distance))
    assert (
        model.fit(files[~is_test], labels[~is_test]).score(files[is_test], labels[is_test]) > 2 / 5
    )

    edge_cases = [np.zeros((8, 8), np.uint8), np.ones((1, 300, 3)), data.camera()[:9, :200]]
    rows = descriptor.transform(edge_cases)
    distances = descriptor.distance.compute_pairwise(rows, rows)
    assert np.isfinite(rows).all() and np.allclose(distances, distances.T, atol=1e-3)
    save(descriptor, tmp_path / "model.manyfit")
    np.testing.assert_array_equal(load(tmp_path / "model.manyfit").transform(edge_cases), rows)


def test_only_shape180_is_invariant_to_inversion():
    pair = [data.coins(), 255 - data.coins()]
    gaps = [
        np.abs(np.subtract(*k().transform(pair))).sum() for k in (vision.Shape180, vision.Shape360)
    ]
    assert gaps[0] < 0.01 and gaps[1] > 0.2


def test_a_vocabulary_does_not_depend_on_the_order_of_the_images(samples):
    files = list(samples[0])
    first, second = (vision.SiftWords(n_words=10).fit(order) for order in (files, files[::-1]))
    np.testing.assert_array_equal(first.words_.centers, second.words_.centers)


def test_surf_is_not_a_default():
    assert "surf" not in resolve_descriptor_names(None)
    assert resolve_descriptor_names(["surf", "default"])[1:] == resolve_descriptor_names(None)


def test_without_the_extra_the_message_gives_the_install_command(monkeypatch):
    monkeypatch.setattr("manyfit.vision.catalog.find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install"):
        resolve_descriptor_names(["pretrained"])


def test_a_pretrained_model_in_a_directory_is_stored_with_the_descriptor(tmp_path):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    config = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=28
    )
    network = transformers.Dinov2Model(config).eval()
    network.save_pretrained(tmp_path / "net")
    (tmp_path / "net/preprocessor_config.json").write_text('{"size": 28, "do_normalize": false}')
    image = data.astronaut()[:28, :28]
    save(vision.Pretrained(tmp_path / "net").fit([image]).set_params(model="gone"), tmp_path / "m")
    (row,) = load(tmp_path / "m").transform([image])
    token = network(torch.tensor(image / 255).permute(2, 0, 1)[None].float()).pooler_output[0]
    assert row[:16] * 2**0.5 == pytest.approx((token / token.norm()).detach().numpy(), abs=1e-4)
