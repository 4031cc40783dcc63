# Each worker is a SLURM job of its own, so the fit needs no large allocation at one time.
# On a node that may submit jobs, from the repository's root: daskcluster fit --config deploy/slurm/jobqueue.yaml
data: examples/penguins
columns: [bill_length_mm, bill_depth_mm, flipper_length_mm, body_mass_g]
standardize: true
k: 1..6
output: out/jobqueue

cluster:
  kind: class
  class_path: dask_jobqueue.SLURMCluster
  workers: 2
  timeout: 30 minutes
  arguments:
    cores: 1
    memory: 2GB
    walltime: "01:00:00"
    log_directory: out/jobqueue-logs
    # TLS with a key made for this job, which reaches the workers through a folder that all nodes share.
    security: true
    shared_temp_directory: .
    # queue: batch
    # account: my-project
    # interface: ib0
