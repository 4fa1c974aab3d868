# spanwise evaluate --config examples/evaluate.yaml
texts: [held-out/]
index: books
methods: [infinigram, exact, gim]
context_length: [256, 1024]
max_tokens: 50k
