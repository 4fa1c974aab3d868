"""The decoding loop, which transformers' `generate` calls in place of its own.

Each token is chosen exactly as plain decoding chooses it: by the same processors, with one random draw, and checked by
the same stopping criteria. A draft only decides whether the logits after that token have been computed already. So the
draft cannot change the distribution, nor even the text that a seed gives.
"""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from spanwise.storage.errors import InputError
from spanwise.tasks.gim.generate.drafter import Drafter
from spanwise.tasks.gim.generate.passes import Passes


@dataclass(frozen=True)
class DraftedDecoding:
    drafter: Drafter
    streamer: Any = None

    def __call__(
        self,
        model: Any,
        input_ids: Tensor,
        logits_processor: LogitsProcessorList,
        stopping_criteria: StoppingCriteriaList,
        generation_config: GenerationConfig,
        **model_kwargs: Any,
    ) -> Tensor:
        if len(input_ids) != 1:
            raise InputError("drafting continues one sequence.\nLeave num_beams and num_return_sequences at 1.")
        drafter = self.drafter
        drafter.begin(input_ids[0].tolist(), bool(generation_config.do_sample))
        passes = Passes(model, model_kwargs, range(input_ids.shape[1], generation_config.max_length))
        done = False
        while not done:
            room = generation_config.max_length - input_ids.shape[1] - 1
            draft = drafter.draft(min(room, passes.longest_draft), passes.can_branch)
            started = time.perf_counter()
            logits = passes.logits(input_ids, draft)
            rows: list[int] = []
            new: list[int] = []
            row: int | None = 0
            while row is not None and not done:
                scores = logits_processor(input_ids, logits[row, None].to(input_ids.device, torch.float32, copy=True))
                token = scores.softmax(-1).multinomial(1) if generation_config.do_sample else scores.argmax(-1)[None]
                rows.append(row)
                new.append(int(token))
                # Only now has a GPU surely finished. The first pass reads the prompt too.
                if row == 0 and passes.count > 1:
                    drafter.costs.record(draft.width, time.perf_counter() - started)
                input_ids = torch.cat([input_ids, token], 1)
                done = bool(stopping_criteria(input_ids, None))
                row = draft.child(row, new[-1])
            passes.keep(rows, draft.width)
            drafter.verified(logits, rows, new)
            if self.streamer:
                self.streamer.put(torch.tensor(new))
        if self.streamer:
            self.streamer.end()
        return input_ids
