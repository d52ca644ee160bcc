"""Labels from a Neuropixels probe of probeinterface's catalogue, whoever recorded with it."""

from typing import Any

import numpy as np


def site_positions(probe: Any, contacts: np.ndarray) -> dict[str, np.ndarray]:
    x, y = probe.contact_positions[contacts].T
    shanks = np.zeros(len(x)) if probe.shank_ids is None else probe.shank_ids[contacts]
    return {"x": x, "y": y, "shank": shanks.astype(np.int64)}


def adc_delays(probe: Any, contacts: np.ndarray, band: str) -> dict[str, np.ndarray]:
    turns = probe.contact_annotations.get("adc_sample_order")
    has_lf_band = probe.annotations.get("lf_sample_frequency_hz", 0) > 0
    # The LF files of a probe without that band were made afterwards.
    if turns is None or (band == "LF" and not has_lf_band):
        return {}
    # An ADC serves its AP channels in turn and then one LF channel, a different one each time.
    n_turns = probe.annotations["num_channels_per_adc"] + (band == "AP" and has_lf_band)
    return {"sample_shift": turns[contacts] / n_turns}
