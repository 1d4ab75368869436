description: >
  Agreement, BLEU and the plug-in estimator on samples of a strong model. Pass --samples FILE: the docs use those of
  CodeGen-Mono-16B on HumanEval, from microsoft/CodeT, with task ids and cut at the paper's stops.
steps:
  - grade {samples} --out {out}/codegen/graded
  - rank {out}/codegen/graded --out {out}/codegen/ranking
  - study bleu {out}/codegen/graded --out {out}/codegen/bleu
  - study estimator {out}/codegen/graded --out {out}/codegen/estimator
  - report {out} --out {out}/report --overwrite
