data:
  label_map: {bonafide: 1, spoof: 0}
  sample_rate: 8000

model:
  embedding_dim: 32
  loss:
    - type: AMSoftmax  # the first loss gives the scores
      embedding_dim: ${model.embedding_dim}
      s: 15
      m: 0.2
    - type: Brier  # written in train.py
      weight: 0.5
      embedding_dim: ${model.embedding_dim}

training:
  steps: 300
  batch_size: 32
  learning_rate: 1e-3
