# A Spanwise cluster on AWS: one head, and CPU and GPU workers that come and go with the work.
# It is valid under Ray's schema, and its node types are tested under Ray's autoscaler, but it has not been launched.
# docs/cluster.md has the steps.
#
# Replace each CHANGE_ME. The workspace is s3://, which the nodes reach by their instance profile, so no key is stored.

cluster_name: spanwise
max_workers: 12
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-east-1
  # Private addresses only: run `ray up` from inside the VPC, or over its VPN.
  use_internal_ips: true
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-gpu
  container_name: ray
  run_options: [--ulimit nofile=65536:65536]

# Make the token with `ray get-auth-token --generate`.
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token
  ~/spanwise/pyproject.toml: pyproject.toml

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # Only drivers run here.
    node_config: &node
      InstanceType: m7i.2xlarge
      # Your region's "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04)", which has Docker, the NVIDIA
      # container toolkit and a driver for the container's CUDA. Ray's default image is too old for it.
      ImageId: ami-CHANGE_ME
      SubnetIds: [subnet-CHANGE_ME]
      # A group of your own, because one that Ray makes opens port 22 to the world. It needs only all traffic from
      # itself, and port 22 from where you run `ray up`.
      SecurityGroupIds: [sg-CHANGE_ME]
      # Its role needs read and write access to the workspace's bucket; the head's also launches the workers.
      IamInstanceProfile: {Arn: "arn:aws:iam::CHANGE_ME:instance-profile/spanwise"}
      MetadataOptions: {HttpTokens: required, HttpPutResponseHopLimit: 2}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 500, VolumeType: gp3, Encrypted: true}}
  cpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      <<: *node
      InstanceType: m7i.8xlarge
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config:
      <<: *node
      InstanceType: g6e.2xlarge

# Only the dependencies: `spanwise submit` ships the code itself.
setup_commands:
  - >-
    python -c "import os, tomllib; print(*tomllib.load(open(os.path.expanduser('~/spanwise/pyproject.toml'), 'rb'))['project']['dependencies'], sep='\n')"
    > /tmp/requirements.txt && pip install --quiet --requirement /tmp/requirements.txt

# The dashboard stays on the head's loopback. `ray dashboard ray_cluster.yaml` tunnels to it.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_enable_autoscaler_v2=1 SPANWISE_CACHE_GB=400
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 SPANWISE_CACHE_GB=400 ray start --address=$RAY_HEAD_IP:6379
