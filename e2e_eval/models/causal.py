"""Causal language models."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from transformers import Cache, DynamicCache, GenerationConfig

from e2e_eval.models.causal_stepper import (
    CausalStepper,
    cache_argument,
    cache_name,
    padded_on_the_left,
    takes,
)
from e2e_eval.models.drafts import Forward
from e2e_eval.models.language_model import LanguageModel
from e2e_eval.models.positions import position_limit
from e2e_eval.models.stepper import Adjust, RaggedStepper, Stepper, decode_greedily
from e2e_eval.models.variant import Methods, probe_tokens
from e2e_eval.portable.language.answers import Answer
from e2e_eval.portable.language.responder import Rows, causal_misfit, most_tokens


class CausalVariant(LanguageModel):
    kind = "causal-lm"
    architectures = ("ForCausalLM", "LMHeadModel", "Gemma3ForConditionalGeneration")
    auto_model = "AutoModelForCausalLM"
    capabilities = ("scores text", "generates", "responds")
    rescored_logits = 256  # A text's likelihood depends on more than the best token.

    def write(self, prompts: Rows, answers: Sequence[Answer], adjust: Adjust | None = None) -> None:
        if self.stepper is None:
            tokens, mask = padded_on_the_left(prompts)
            self.write_by_generate(
                answers, adjust, {"pad_token_id": 0}, input_ids=tokens, attention_mask=mask
            )
        elif len(set(map(len, prompts))) > 1 and isinstance(self.stepper, RaggedStepper):
            alarms = [answer.alarm() for answer in answers]
            decode_greedily(self.stepper, prompts, most_tokens(answers), adjust=adjust, alarms=alarms)
        else:
            self._write_in_step(self.stepper, prompts, answers, adjust)

    def _write_in_step(
        self, stepper: Stepper, prompts: Rows, answers: Sequence[Answer], adjust: Adjust | None
    ) -> None:
        """All rows at one position: a longer prompt reads its rest while the others already answer."""
        shortest = min(map(len, prompts))
        rests = [prompt[shortest:] for prompt in prompts]
        longest_rest = max(map(len, rests))

        def with_rests(logits: torch.Tensor, steps: Sequence[torch.Tensor]) -> torch.Tensor:
            logits = adjust(logits, steps) if adjust else logits.clone()
            if reading := [row for row, rest in enumerate(rests) if len(steps) < len(rest)]:
                logits[reading, [rests[row][len(steps)] for row in reading]] = torch.finfo(logits.dtype).max
            return logits

        decode_greedily(
            stepper,
            torch.tensor([prompt[:shortest] for prompt in prompts], device=self.device),
            longest_rest + most_tokens(answers),
            adjust=with_rests if longest_rest else adjust,
            alarms=[answer.alarm(after=len(rest)) for answer, rest in zip(answers, rests, strict=True)],
        )

    def forced_logits(self, prompt: Sequence[int], answer: Sequence[int]) -> torch.Tensor:
        return self.logits_after([*prompt, *answer[:-1]])[len(prompt) - 1 :]

    def drafting(self, prompt: Sequence[int]) -> tuple[Sequence[int], Forward]:
        cache = (
            DynamicCache()
        )  # Without a config it keeps every position, so a sliding window can be cropped.

        def forward(tokens: torch.Tensor, _: Any) -> Any:
            inputs: dict[str, Any] = {cache_argument(self.model): cache}
            if takes(self.model, "logits_to_keep") and not cache.get_seq_length():
                inputs["logits_to_keep"] = tokens.shape[1] - len(prompt) + 1
            return self.model(input_ids=tokens.to(self.device), use_cache=True, **inputs)

        return prompt, forward

    def misfit(self, prompt: Sequence[int], new_tokens: int) -> str | None:
        return causal_misfit(position_limit(self.model.config), prompt, new_tokens)

    def logits(self, tokens: torch.Tensor) -> torch.Tensor:
        """Prefill. Pad rows on the right: no earlier position sees the padding, so it needs no mask."""
        tokens = tokens.to(self.device)
        if self.stepper:
            return self.stepper.start(tokens, 0, every_position=True)
        return self.model(input_ids=tokens, use_cache=False).logits

    def generate(self, prompts: torch.Tensor, count: int, stop: Collection[int] = ()) -> list[list[int]]:
        """Greedy tokens: `count` a row, or up to a `stop` token. What follows that means nothing."""
        prompts = prompts.to(self.device)
        if self.stepper is None:
            return self._generate_unmodified(prompts, count, stop)
        return decode_greedily(self.stepper, prompts, count, stop)

    def decode_logits(self, tokens: torch.Tensor, prompt_length: int) -> Iterator[torch.Tensor]:
        """What `logits` gives, but through the decode path: the prompt's, then one position at a time."""
        tokens = tokens.to(self.device)
        prompt, rest = tokens[:, :prompt_length], tokens[:, prompt_length:]
        if self.stepper:
            yield self.stepper.start(prompt, rest.shape[1], every_position=True)
            for column in rest.T:
                yield self.stepper.step(column)[:, None]
            return
        output = self.model(input_ids=prompt, use_cache=True)
        yield output.logits
        name = cache_name(self.model) or "past_key_values"
        for column in rest.T:
            cache = next(value for value in output.values() if isinstance(value, Cache))
            output = self.model(input_ids=column[:, None], use_cache=True, **{name: cache})
            yield output.logits

    def serve_example(self, size: int) -> object:
        tokens = torch.ones(self.workload.batch_size, 4 * size + 1, dtype=torch.long)
        return self.logits(tokens) if self.workload.mode == "prefill" else self.generate(tokens, 4)

    def probe(self) -> torch.Tensor:
        return torch.cat([each.clone() for each in self.decode_logits(probe_tokens(self.model.config), 9)], 1)

    def logits_after(self, tokens: Sequence[int]) -> torch.Tensor:
        return self.logits(torch.tensor([tokens]))[0]

    def torch_stepper(self) -> Stepper:
        return CausalStepper(self.model)

    def compilable(self) -> dict[str, Methods]:
        step = self.compilable_step() if self.workload.mode == "decode" else []
        return {"model": step} if step else super().compilable()

    def _generate_unmodified(
        self, prompts: torch.Tensor, count: int, stop: Collection[int]
    ) -> list[list[int]]:
        # The checkpoint's own settings may sample, penalize repeats or stop early; neither side may.
        plain = GenerationConfig(
            max_new_tokens=count, do_sample=False, eos_token_id=list(stop) or None, pad_token_id=0
        )
        generated = self.generate_by(plain, input_ids=prompts, attention_mask=torch.ones_like(prompts))
        return generated[:, prompts.shape[1] :].tolist()
