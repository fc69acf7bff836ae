"""What a user would pick instead, each used as its own docs advise, and dressed as a step for the bench."""

import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import transformers

from e2e_eval.models.transcript import Transcript
from e2e_eval.steps.base import Applied, Context, Phase, Step


class Peer(Step):
    phase = Phase.ENGINE


class FasterWhisper(Peer):
    """int8, greedy, no temperature fallback and no timestamps; batches through its batched pipeline."""

    def apply(self, variant: Any, context: Context) -> Applied:
        from ctranslate2.converters import TransformersConverter
        from faster_whisper import BatchedInferencePipeline, WhisperModel

        with TemporaryDirectory() as folder:
            copied = ["tokenizer.json", "preprocessor_config.json"]
            TransformersConverter(variant.model.name_or_path, copy_files=copied).convert(folder, force=True)
            model = WhisperModel(
                folder, device="cpu", compute_type="int8", cpu_threads=variant.workload.threads
            )
        settings = {"language": variant.workload.language, "beam_size": 1, "temperature": 0}
        rate, pipeline = variant.sampling_rate, BatchedInferencePipeline(model)

        def alone(clip: np.ndarray) -> str:
            segments, _ = model.transcribe(clip, without_timestamps=len(clip) <= 30 * rate, **settings)
            return "".join(segment.text for segment in segments)

        def together(clips: Sequence[np.ndarray]) -> list[str]:
            ends = np.cumsum([len(clip) for clip in clips]) / rate
            spans = [{"start": start, "end": end} for start, end in pairwise([0.0, *ends])]
            segments, _ = pipeline.transcribe(
                np.concatenate(clips), clip_timestamps=spans, batch_size=len(clips), **settings
            )
            texts = [""] * len(clips)
            for segment in segments:
                texts[min(np.searchsorted(ends, segment.start + 0.05), len(clips) - 1)] += segment.text
            return texts

        def transcribe(clips: Sequence[np.ndarray]) -> list[Transcript]:
            short = [clip for clip in clips if len(clip) <= 30 * rate]
            texts = iter(together(short) if len(short) > 1 else map(alone, short))
            return [Transcript(next(texts) if len(clip) <= 30 * rate else alone(clip)) for clip in clips]

        variant.transcribe = transcribe
        return Applied(["model"])


class OpenVinoWhisper(Peer):
    """OpenVINO GenAI's pipeline, greedy, on what `optimum-cli export openvino --weight-format int8` wrote."""

    folder: str

    def apply(self, variant: Any, context: Context) -> Applied:
        os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
        import openvino_genai

        threads = variant.workload.threads
        pipeline = openvino_genai.WhisperPipeline(self.folder, "CPU", INFERENCE_NUM_THREADS=threads)
        settings = {"language": f"<|{variant.workload.language}|>", "task": "transcribe"}

        def transcribe(clips: Sequence[np.ndarray]) -> list[Transcript]:
            return [Transcript(pipeline.generate(clip, **settings).texts[0]) for clip in clips]

        variant.transcribe = transcribe
        return Applied(["model"])


class OnnxRuntimeInt8(Peer):
    """A BERT-like encoder: exported with eager attention, fused by its optimizer, then dynamic int8."""

    def apply(self, variant: Any, context: Context) -> Applied:
        import onnxruntime

        variant.model.set_attn_implementation("eager")
        texts = ["a short one", "and a rather longer sentence"]
        example = dict(variant.processor(texts, padding=True, return_tensors="pt"))
        with TemporaryDirectory() as folder:
            plain, small = (str(Path(folder) / f"{name}.onnx") for name in ("plain", "small"))
            torch.onnx.export(
                _Output(variant, list(example)).eval(),
                tuple(example.values()),
                plain,
                input_names=list(example),
                dynamic_axes={name: {0: "batch", 1: "length"} for name in example},
                opset_version=17,
                dynamo=False,
            )
            note = self.quantize(plain, small, variant.model.config)
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = variant.workload.threads
            session = onnxruntime.InferenceSession(small, options, providers=["CPUExecutionProvider"])

        names = [each.name for each in session.get_inputs()]  # The exporter drops those that nothing reads.

        def engine(**inputs: torch.Tensor) -> torch.Tensor:
            return torch.from_numpy(session.run(None, {name: inputs[name].numpy() for name in names})[0])

        variant.engine, variant.torch_threads = engine, 1
        return Applied(["model"], note=note)

    def quantize(self, plain: str, small: str, config: Any) -> str:
        import onnx
        from onnxruntime.quantization import quantize_dynamic
        from onnxruntime.transformers.optimizer import optimize_model

        optimized = optimize_model(plain, "bert", config.num_attention_heads, config.hidden_size)
        optimized.save_model_to_file(plain)
        quantize_dynamic(plain, small, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})
        fusions = {name: count for name, count in optimized.get_fused_operator_statistics().items() if count}
        return f"fused {fusions}"


class SentenceTransformersInt8(OnnxRuntimeInt8):
    """The graph of sentence-transformers' `export_dynamic_quantized_onnx_model(model, "avx2")`.

    That function calls optimum, which wants an older transformers, so its settings are repeated here. Texts
    are tokenized and pooled by this project's code, which spares the peer the overhead of `encode`.
    """

    def quantize(self, plain: str, small: str, config: Any) -> str:
        from onnxruntime.quantization import QuantType, quantize_dynamic

        symmetry = {"WeightSymmetric": True, "ActivationSymmetric": False}
        quantize_dynamic(plain, small, per_channel=True, weight_type=QuantType.QUInt8, extra_options=symmetry)
        return ""


class _Output(torch.nn.Module):
    def __init__(self, variant: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.output_of, self.names = variant.model, variant.output_of, names

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        return self.output_of(self.model(**dict(zip(self.names, tensors, strict=True))))


class BitsAndBytesNf4(Peer):
    """`from_pretrained` with `load_in_4bit`."""

    def apply(self, variant: Any, context: Context) -> Applied:
        config = transformers.BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_compute_dtype=torch.bfloat16,
            # Its CPU kernel cannot take a head of two classes.
            llm_int8_skip_modules=["classifier"] if variant.kind == "text-classifier" else None,
        )
        loader = getattr(transformers, variant.auto_model)
        variant.model = loader.from_pretrained(
            variant.model.name_or_path,
            quantization_config=config,
            dtype=variant.dtype,
            device_map=variant.workload.device,
        )
        return Applied(["model"])
