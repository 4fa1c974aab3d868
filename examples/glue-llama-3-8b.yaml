# The TWiKers paper's GLUE recipe, for a cluster with GPUs and an HF_TOKEN that may read the model:
#
#     spanwise finetune --config examples/glue-llama-3-8b.yaml --address auto
#
# It has not been run at this size.
tasks: [glue/RTE, glue/MRPC, glue/STS-B, glue/CoLA, glue/SST-2, glue/QNLI, glue/QQP, glue/MNLI]
model: meta-llama/Meta-Llama-3-8B
variants: [off, small, large]
rank: 16
learning_rate: 1e-4
max_length: 128

# These are not the paper's.
seeds: [0, 1, 2]
epochs: 3
kernel_learning_rate: 0.02
dtype: bfloat16
gradient_checkpointing: true
