# A published model, adapted to your cameras on a CPU. docs/accuracy.md has its scores.
model:
  backbone: auto
  weights: osnet_x0_25_msmt17
  height: 192
  width: 96
  frozen_stages: 1
augment: {padding: 10, erasing: 0.0}
train:
  identities: 8
  instances: 4
  epochs: 10
  min_epoch_steps: 40
  learning_rate: 2.0e-3
  weight_decay: 0.0
  schedule: one_cycle
  warmup: 0.1
  warmup_from: 0.04
