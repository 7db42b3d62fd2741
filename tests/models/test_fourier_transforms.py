"""Models that are built on Fourier transforms, at sizes that they were not compiled for."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import anyshape
from models.evaluated import check, traced


class LogMel(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(20))
        self.register_buffer("filters", torch.rand(6, 13))

    def forward(self, wave):
        spectrum = torch.stft(wave, 24, 8, 20, self.window, return_complex=True)
        return (self.filters @ spectrum[..., :-1].abs() ** 2).clamp(min=1e-10).log10()


class Vocoder(nn.Module):
    """Predicts magnitudes and phases, and adds up frames both by istft and by hand."""

    def __init__(self):
        super().__init__()
        self.head = nn.Conv1d(1, 18, 8, 4)

    def forward(self, wave):
        magnitude, phase = self.head(wave[:, None]).chunk(2, 1)
        spectrum, window = magnitude.exp() * (phase.cos() + 1j * phase.sin()), torch.hann_window(16)
        frames = torch.fft.irfft(spectrum, 16, dim=1) * window[:, None]
        by_hand = F.fold(frames, (1, (frames.shape[-1] - 1) * 4 + 16), (1, 16), stride=(1, 4))
        return torch.istft(spectrum, 16, 5, window=window), by_hand


class NeuralOperator(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(torch.randn(2, 3, 4, dtype=torch.cfloat))

    def forward(self, wave):
        spectrum = torch.fft.rfft(torch.stack([wave, wave.sin()], 1))
        out = torch.zeros(len(wave), 3, spectrum.shape[-1], dtype=torch.cfloat)
        out[:, :, :4] = torch.einsum("bix,iox->box", spectrum[:, :, :4], self.weights)
        return torch.fft.irfft(out, n=wave.shape[-1])


def token_mixing(wave):
    return torch.fft.fftn(wave[..., None] * torch.arange(3), dim=(1, 2)).real


def long_convolution(wave):
    length = wave.shape[-1]
    kernel = torch.exp(torch.tensor([-0.1 + 1j, -0.3 + 2j])[:, None] * torch.arange(length)).sum(0).real
    product = torch.fft.rfft(wave, n=2 * length) * (torch.fft.rfft(kernel, n=2 * length) / (2 * length))
    return torch.fft.irfft(product, n=2 * length, norm="forward")[..., :length]


def low_pass(wave):
    spectrum = torch.fft.fftshift(torch.fft.fft2(wave.double(), norm="ortho"))
    kept = torch.fft.fftshift(torch.fft.fftfreq(wave.shape[1], 0.5)).abs() < 0.41
    return torch.fft.ifft2(torch.fft.ifftshift(spectrum * kept), norm="ortho"), torch.fft.hfft(torch.fft.ihfft(wave))


def twosided_frames(wave):
    spectrum = torch.stft(wave * (1 + 2j), 9, 2, window=torch.ones(9), center=False, normalized=True)
    return torch.istft(spectrum, 9, 2, window=torch.ones(9), center=False, return_complex=True, length=30)


MODELS = [LogMel(), Vocoder(), NeuralOperator(), token_mixing, long_convolution, low_pass, twosided_frames]
WAVES = [torch.randn(shape) for shape in [(2, 40), (1, 31), (3, 67)]]


@pytest.mark.filterwarnings("ignore:The length of signal is shorter")
@pytest.mark.parametrize("model", MODELS, ids=lambda model: getattr(model, "__name__", type(model).__name__))
def test_it_matches_eager(model):
    check(model.eval() if isinstance(model, nn.Module) else model, WAVES, ["b t"], {"b": (1, 4), "t": (16, 200)})


def test_istft_checks_that_its_windows_overlap():
    def function(spectrum, window):
        return torch.istft(spectrum, 8, 8, window=window, center=False)

    spectrum = torch.randn(5, 3, dtype=torch.cfloat)
    model = traced(function, (spectrum, torch.hamming_window(8)), ["5 n", "8"])
    with pytest.raises(anyshape.InputError, match="window overlap add"):
        model(spectrum, torch.hann_window(8))


def spectra(x):
    whole = torch.fft.fft(x.T, norm="ortho")
    return torch.fft.irfft2(torch.fft.rfft2(x), s=x.shape), torch.view_as_real(torch.fft.ifft(whole[1:], n=6, dim=0))


def test_an_exported_program_compiles(tmp_path):
    class Model(nn.Module):
        def forward(self, z):
            frames = torch.stft(z.real, 8, window=torch.ones(8), return_complex=True)
            return spectra(z.imag), (z * z.conj()[:1] + 1j).mH, torch.istft(frames * 2, 8, window=torch.ones(8))

    dims = [{0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}]
    exported = torch.export.export(Model(), (torch.randn(5, 12, dtype=torch.cfloat),), dynamic_shapes=dims)
    z = torch.randn(7, 17, dtype=torch.cfloat)
    torch.testing.assert_close(anyshape.compile(exported)(z), Model()(z))


def test_it_exports_to_onnx_and_comes_back(tmp_path):
    path, x = tmp_path / "model.onnx", torch.randn(7, 530)
    anyshape.export(spectra, (torch.randn(4, 6),), path=path, shapes=["h w"], bounds={"h": (1, 64), "w": (2, 999)})
    torch.testing.assert_close(tuple(anyshape.compile(path)(x)), spectra(x))


def test_a_row_has_the_same_bits_in_any_batch_on_any_threads(tmp_path):
    anyshape.compile(lambda x: torch.fft.rfft(x), (torch.randn(2, 9),), shapes=["b n"]).save(tmp_path / "model.ash")
    one, many = (anyshape.load(tmp_path / "model.ash", threads=threads) for threads in (1, 3))
    for length in (400, 1009, 16000, 70001):
        x = torch.randn(5, length)
        whole = many(x)
        assert torch.equal(whole, one(x)) and torch.equal(whole[3:4], many(x[3:4]))
        assert (whole - torch.fft.rfft(x.double())).abs().max() < 1e-6 * whole.abs().max()
