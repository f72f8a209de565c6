import graphc.passes.pipeline

graphc.passes.pipeline.verifying = True
