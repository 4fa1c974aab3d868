# SuperActivators with the paper's main model, for a cluster with GPUs and an HF_TOKEN that may read it. It has not been run.
#
#     spanwise submit --address URL --workspace s3://BUCKET/spanwise -- run examples/superactivators-full.yaml --set data=s3://BUCKET/data
#
# The paper's iSarcasm and GoEmotions are augmented with labelled spans. The public ones have sample labels only.
variables:
  data: s3://bucket/data
defaults:
  model: meta-llama/Llama-3.2-11B-Vision-Instruct
  prompt_model: meta-llama/Llama-3.2-11B-Vision-Instruct
  dtype: bfloat16
  vectors: [linear, mean, kmeans, kmeans-linear]
steps:
  coco:
    command: concepts
    data: ${data}/coco
    explainers: all
  isarcasm:
    command: concepts
    data: ${data}/isarcasmeval
  goemotions:
    command: concepts
    data: ${data}/goemotions
