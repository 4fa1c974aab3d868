# GIM on two CPU cores: prediction, tracing, drafting, attribution and fMRI.
#
#     spanwise run examples/gim-laptop.yaml --set data=FOLDER
#
# docs/measurements.md says what the folder holds.
variables:
  data: data
  model: distilbert/distilgpt2
  tokens: 50k
  positions: 5
steps:
  books:
    command: index
    corpus: ${data}/corpus/reference
    tokenizer: ${model}
  small:
    command: distill
    corpus: ${data}/corpus/reference
    teacher: ${model}
    layers: 2
    tokens: ${tokens}
  fuzzy:
    command: embed
    index: books
  next-token:
    command: evaluate
    texts: ${data}/corpus/eval-books
    index: books
    matcher: small
    max_tokens: ${tokens}
  verbatim:
    command: trace
    texts: ${data}/corpus/eval-books
    index: books
  drafting:
    command: generate
    prompts: examples/prompts.txt
    model: ${model}
    index: books
    draft: [none, gim, prompt-lookup]
  attribution:
    command: agreement
    texts: ${data}/corpus/eval-books
    model: ${model}
    positions: ${positions}
    context_length: 64
  brain:
    command: encode
    responses: ${data}/fmri/lebel/responses_pc200/UTS01
    words: ${data}/fmri/lebel/words_by_tr
    test: wheretheressmoke
    features: [rate, embedding, induction]
    embeddings: ${model}
