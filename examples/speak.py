"""Speaks with one of Piper's voices, and writes the sound to a WAV file.

It downloads the voice (64 MB), and needs `pip install huggingface_hub`. The voice takes the ids of
phonemes, and its configuration has the id of each symbol that `espeak-ng --ipa` prints.
"""

import argparse
import json
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import lamina as lm

VOICES, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = "həlˈoʊ wˈɜːld. ðɪs vˈɔɪs wʌz kəmpˈaɪld fɔːɹ jʊɹ məʃˈiːn."  # noqa: RUF001


def ids_of(phonemes, table):
    """The voice expects marks at the start and the end, and a pause between any two symbols."""
    if unknown := set(phonemes) - table.keys():
        raise SystemExit(f"the voice has no phoneme {min(unknown)!r}")
    return [number for symbol in "_".join(f"^{phonemes}$") for number in table[symbol]]


def speak(ids, settings, seed):
    program = lm.compile(hf_hub_download(VOICES, VOICE))
    inputs = {
        "input": np.array([ids]),
        "input_lengths": np.array([len(ids)]),
        "scales": np.float32([settings[x] for x in ("noise_scale", "length_scale", "noise_w")]),
    }
    return program.run(inputs, seed=seed)["output"].ravel()


def write_wav(path, sound, rate):
    with wave.open(path, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", "not compressed"))
        file.writeframes((sound * 32767).astype(np.int16).tobytes())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", type=int, help="default: those of --phonemes")
    parser.add_argument("--phonemes", default=PHONEMES, help="in the phonetic alphabet")
    parser.add_argument("--seed", type=int, help="default: a new one, so each run sounds different")
    parser.add_argument("-o", "--output", default="speech.wav")
    arguments = parser.parse_args()

    voice = json.loads(Path(hf_hub_download(VOICES, f"{VOICE}.json")).read_bytes())
    ids = arguments.ids or ids_of(arguments.phonemes, voice["phoneme_id_map"])
    sound, rate = speak(ids, voice["inference"], arguments.seed), voice["audio"]["sample_rate"]
    write_wav(arguments.output, sound, rate)
    print(f"{arguments.output}: {sound.size / rate:.1f} seconds")


if __name__ == "__main__":
    main()
