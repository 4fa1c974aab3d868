# SuperActivators on two CPU cores: concepts in tweets and in photos, and a detector applied to other text.
#
#     spanwise run examples/superactivators-laptop.yaml --set data=FOLDER
#
# docs/measurements.md says what the folder holds.
variables:
  data: data
  encoder: sentence-transformers/all-MiniLM-L6-v2
  tower: facebook/dinov2-small
steps:
  entities:
    command: concepts
    data: ${data}/concepts-text/wnut17
    model: ${encoder}
    explainers: [cosine, grad-cam]
    explain_samples: 5
  in-reviews:
    command: detect
    saved: ${entities}
    data: ${data}/concepts-text/semeval14-restaurants
  objects:
    command: concepts
    data: ${data}/concepts-images/coco-subset
    model: ${tower}
    supercategories: true
