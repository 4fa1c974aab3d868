# GIM at about the paper's size, for a cluster with GPUs and an HF_TOKEN that may read LLaMA-2. It has not been run.
#
#     spanwise submit --address URL --workspace s3://BUCKET/spanwise -- run examples/gim-full.yaml --set data=s3://BUCKET/data
#
# The corpus, the test set and the model are the paper's. The other settings are ours.
variables:
  data: s3://bucket/data
  model: meta-llama/Llama-2-7b-hf
defaults:
  dtype: bfloat16
steps:
  openwebtext:
    command: index
    corpus: ${data}/openwebtext
    tokenizer: ${model}
  matcher:
    command: distill
    corpus: ${data}/openwebtext
    teacher: ${model}
    train_layers: true
    tokens: 100M
    epochs: 1
    batch_size: 128
    train_workers: 4
  next-token:
    command: evaluate
    texts: ${data}/pile/val.jsonl.zst
    index: ${openwebtext}
    matcher: ${matcher}
    llm: ${model}
    max_tokens: 1M
    ablate: true
  drafting:
    command: generate
    prompts: ${data}/prompts
    model: ${model}
    index: ${openwebtext}
    draft: [none, gim, prompt-lookup]
    max_new_tokens: 1024
  attribution:
    command: agreement
    texts: ${data}/pile/val.jsonl.zst
    model: ${model}
    matcher: ${matcher}
    positions: 200
  brain:
    command: encode
    responses: ${data}/ds003020/preprocessed_data
    words: ${data}/ds003020/TextGrids
    preset: lebel
    embeddings: ${data}/english1000sm.hf5
    dimensions: 0
    matcher: ${matcher}
    setting: forecast
    test: wheretheressmoke
