"""Small files of every format. Each writer takes a folder and `(channel, time)` int16 values."""

import json
import struct
import wave

import numpy as np

import dspk_dask as dk

RATE = 30_000


def noise(n_channels=4, n_samples=1280, seed=0):
    return np.random.default_rng(seed).integers(-(2**15), 2**15, (n_channels, n_samples), np.int16)


def frames(values, dtype="<i2"):
    return values.T.astype(dtype).tobytes()


def packed_24(values, order="<"):
    words = np.ascontiguousarray(values, f"{order}i4").view(np.uint8).reshape(-1, 4)
    return (words[:, :3] if order == "<" else words[:, 1:]).tobytes()


def with_sync(values):
    return np.vstack([values, np.arange(values.shape[1], dtype=np.int32) // 50 % 2 * 64]).astype(
        np.int16
    )


def spikeglx(folder, values, name="run_g0_t0.imec0.ap", **changes):
    """A Neuropixels 1.0 probe, of which the first channels and the sync word were saved."""
    n, is_lf = len(values), name.endswith(".lf")
    table = "".join(f"({channel} 0 0 {500 if channel else 1000} 250 1)" for channel in range(384))
    meta = {
        "acqApLfSy": "384,384,1",
        "imAiRangeMax": 0.6,
        "imDatPrb_pn": "NP1000",
        "imDatPrb_type": 0,
        "imSampRate": 2500 if is_lf else RATE,
        "nSavedChans": n + 1,
        "snsApLfSy": f"0,{n},1" if is_lf else f"{n},0,1",
        "snsSaveChanSubset": f"{384 * is_lf}:{384 * is_lf + n - 1},768",
        "typeThis": "imec",
        "userNotes": "µ=1 à gauche",
        "~imroTbl": f"(0,384){table}",
    } | changes
    lines = [f"{key}={value}\n" for key, value in meta.items() if value is not None]
    (folder / f"{name}.meta").write_text("".join(lines), encoding="utf-8")
    (folder / f"{name}.bin").write_bytes(frames(with_sync(values)))
    return folder / f"{name}.bin"


def compress(data, n_stored, **options):
    import mtscomp

    options = {"chunk_duration": 0.01, "check_after_compress": False, "n_threads": 1} | options
    out = data.with_suffix(".cbin")
    mtscomp.compress(data, out, out.with_suffix(".ch"), RATE, n_stored, np.int16, **options)
    data.unlink()
    return out


def mtscomp(folder, values, **options):
    return compress(spikeglx(folder, values), len(values) + 1, **options)


def openephys(folder, values, place="Record Node 101/experiment1/recording1", streams=("Rhythm",)):
    """Each stream ends with an ADC column whose unit says µV."""
    channels = [(f"CH{number + 1}", 0.195) for number in range(len(values))] + [("ADC1", 1.5e-4)]
    entries = []
    for name in streams:
        (folder / place / "continuous" / name).mkdir(parents=True)
        data = folder / place / "continuous" / name / "continuous.dat"
        data.write_bytes(frames(with_sync(values)))
        listed = [
            {"channel_name": each, "bit_volts": gain, "units": "uV"} for each, gain in channels
        ]
        entry = {"folder_name": f"{name}/", "sample_rate": RATE, "num_channels": len(listed)}
        entries.append(entry | {"channels": listed})
    structure = folder / place / "structure.oebin"
    structure.write_text(json.dumps({"continuous": entries}, indent=1))
    return structure


def intan_header(n_channels, version=(3, 0)):
    """Amplifiers, then a disabled one, an auxiliary input, a supply, an ADC and a digital line."""

    def text(value):
        return struct.pack("<I", 2 * len(value)) + value.encode("utf-16-le")

    listed = [(f"A-{number:03}", 0, 1) for number in range(n_channels)] + [("A-999", 0, 0)]
    listed += [("A-AUX1", 1, 1), ("A-VDD1", 2, 1), ("ADC-00", 3, 1), ("DIN-00", 4, 1)]
    header = struct.pack("<Ihhf36x", 0xC6912702, *version, RATE) + text("note") * 3
    header += struct.pack("<hh", 0, 13) + (text("n/a") if version[0] > 1 else b"")
    header += struct.pack("<h", 1) + text("Port A") + text("A")
    header += struct.pack("<hhh", 1, len(listed), n_channels)
    for number, (name, kind, enabled) in enumerate(listed):
        header += text(name) * 2 + struct.pack("<hhhh20x", number, number, kind, enabled)
    return header


def intan(folder, values, version=(3, 0)):
    length = 128 if version[0] > 1 else 60
    n_blocks = values.shape[1] // length
    sizes = {"auxiliary": length // 4, "supply": 1, "analogin": length, "digitalin": length}
    fields = [("time", "<i4", length), ("amplifier", "<u2", (len(values), length))]
    blocks = np.zeros(n_blocks, fields + [(name, "<u2", (size,)) for name, size in sizes.items()])
    blocks["time"] = np.arange(n_blocks * length).reshape(n_blocks, -1)
    unsigned = values[:, : n_blocks * length].view(np.uint16) ^ 0x8000
    blocks["amplifier"] = unsigned.reshape(len(values), n_blocks, length).swapaxes(0, 1)
    for step, (name, size) in enumerate(sizes.items(), 1):
        blocks[name] = step * np.arange(n_blocks * size).reshape(n_blocks, -1)
    (folder / "day.rhd").write_bytes(intan_header(len(values), version) + blocks.tobytes())
    return folder / "day.rhd"


def intan_signals(folder, values):
    (folder / "info.rhd").write_bytes(intan_header(len(values)))
    (folder / "amplifier.dat").write_bytes(frames(values))
    (folder / "auxiliary.dat").write_bytes(bytes(2 * values.shape[1]))
    return folder / "info.rhd"


def intan_channels(folder, values):
    (folder / "info.rhd").write_bytes(intan_header(len(values)))
    for number, row in enumerate(values):
        (folder / f"amp-A-{number:03}.dat").write_bytes(frames(row))
    return folder / "info.rhd"


def nwb(folder, values, **storage):
    """The series names the electrodes in reverse."""
    import h5py

    n = len(values)
    with h5py.File(folder / "session.nwb", "w") as root:
        table = root.create_group("general/extracellular_ephys/electrodes")
        table["id"] = 100 + np.arange(n)
        table["rel_x"], table["rel_y"] = np.zeros(n), 20.0 * np.arange(n)
        table["group_name"] = [f"shank{number % 2}" for number in range(n)]
        series = root.create_group("acquisition/ElectricalSeries")
        series.attrs["neurodata_type"] = "ElectricalSeries"
        data = series.create_dataset("data", data=values.T, **storage)
        data.attrs.update(conversion=1e-7, offset=-2e-4, unit="volts")
        series["channel_conversion"] = 1.0 + np.arange(n)
        series["electrodes"], series["starting_time"] = np.arange(n)[::-1], 0.0
        series["electrodes"].attrs["table"] = table.ref
        series["starting_time"].attrs["rate"] = float(RATE)
    return folder / "session.nwb"


def nwb_compressed(folder, values):
    return nwb(folder, values, chunks=(300, 3), compression="gzip", shuffle=True)


def edf_file(path, signals, n_records, seconds=0.01, reserved=""):
    """`signals` are `(label, unit, values)`. A count is 0.5 units, and 0 counts are 10 units."""
    is_bdf = path.suffix == ".bdf"
    columns = [
        (16, [label for label, _, _ in signals]),
        (80, [""] * len(signals)),
        (8, [unit for _, unit, _ in signals]),
        *((8, [limit] * len(signals)) for limit in (-16374, 16393.5, -32768, 32767)),
        (80, [""] * len(signals)),
        (8, [len(values) // n_records for _, _, values in signals]),
        (32, [""] * len(signals)),
    ]
    header = f"{'ÿBIOSEMI' if is_bdf else '0':168}01.01.2600.00.00{256 * (len(signals) + 1):<8}"
    header += f"{reserved:44}{n_records:<8}{seconds:<8}{len(signals):<4}"
    header += "".join(f"{cell!s:{width}}" for width, cells in columns for cell in cells)
    records = np.hstack([values.reshape(n_records, -1) for _, _, values in signals])
    path.write_bytes(
        header.encode("latin-1") + (packed_24(records) if is_bdf else frames(records.T))
    )
    return path


def edf(folder, values, name="night.edf", length=160, seconds=0.01):
    signals = [(f"EEG {number}", "µV", row) for number, row in enumerate(values)]
    signals.insert(1, ("Status", "uV", np.zeros_like(values[0])))
    return edf_file(folder / name, signals, values.shape[1] // length, seconds)


def bdf(folder, values, **options):
    return edf(folder, values, "night.bdf", **options)


def brainvision(folder, values, orientation="MULTIPLEXED"):
    stored = with_sync(values)
    lines = ["Brain Vision Data Exchange Header File Version 1.0", "[Common Infos]"]
    lines += ["DataFile=task.eeg", "DataFormat=BINARY", f"DataOrientation={orientation}"]
    lines += [f"NumberOfChannels={len(stored)}", "SamplingInterval=500", "; A comment=here"]
    lines += ["[Binary Infos]", "BinaryFormat=INT_16", "[Channel Infos]"]
    lines += [f"Ch{number + 1}=É{number},,0.5,µV" for number in range(len(values))]
    lines += [f"Ch{len(stored)}=Skin,,1,µS", "[Coordinates]", "Ch1=1,-90,-72"]
    (folder / "task.vhdr").write_text("\n".join(lines) + "\n", encoding="utf-8")
    (folder / "task.eeg").write_bytes(frames(stored if orientation == "MULTIPLEXED" else stored.T))
    return folder / "task.vhdr"


def mne_raw(values):
    """A count is 2⁻²¹ V."""
    import mne

    kinds = ["eeg"] * len(values) + ["stim"]
    info = mne.create_info([f"E{number}" for number in range(len(kinds))], RATE, kinds)
    for channel in info["chs"][:-1]:
        channel["cal"] = 2.0**-21
    scale = np.array([2.0**-21] * len(values) + [1])[:, None]
    return mne.io.RawArray(with_sync(values) * scale, info, verbose="error")


def fif(folder, values, **options):
    options = {"fmt": "short", "buffer_size_sec": 0.01} | options
    mne_raw(values).save(folder / "task_raw.fif", verbose="error", **options)
    return folder / "task_raw.fif"


def wav(folder, values, width=2):
    with wave.open(str(folder / "sound.wav"), "wb") as sound:
        sound.setparams((len(values), width, RATE, 0, "NONE", ""))
        sound.writeframes(frames(values) if width == 2 else packed_24(values.T))
    return folder / "sound.wav"


def wav_24(folder, values):
    return wav(folder, values, 3)


def npy(folder, values):
    np.save(folder / "array.npy", np.ascontiguousarray(values))
    return folder / "array.npy"


def npy_fortran(folder, values):
    np.save(folder / "array.npy", np.asfortranarray(values))
    return folder / "array.npy"


def bare_zarr(folder, values, chunks=(3, 300)):
    import zarr

    zarr.create_array(folder / "array.zarr", data=values, chunks=chunks)
    return folder / "array.zarr"


def saved_bin(folder, values, name="saved.bin"):
    dk.save_recording(dk.as_recording(values, sample_rate=RATE), folder / name)
    return folder / name


def saved_zarr(folder, values):
    return saved_bin(folder, values, "saved.zarr")


WRITERS = [spikeglx, mtscomp, openephys, intan, intan_signals, intan_channels, nwb, nwb_compressed]
WRITERS += [edf, bdf, brainvision, fif, wav, wav_24, npy, npy_fortran, bare_zarr]
WRITERS += [saved_bin, saved_zarr]


def as_stored(write, values):
    return values.view(np.uint16) ^ 0x8000 if write is intan else values


def sample_file(folder):
    """The file below `folder` that holds the samples, or some of them."""
    headers = (".meta", ".json", ".ch", ".oebin", ".vhdr")
    files = [path for path in folder.rglob("*") if path.is_file() and path.suffix not in headers]
    return max(sorted(files), key=lambda path: path.stat().st_size)
