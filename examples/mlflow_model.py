"""A saved daskcluster model as an MLflow model. MLflow stores this file and the folder, and no pickle."""

import mlflow

import daskcluster as dc


class Clusters(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        self.model = dc.load(context.artifacts["model"])

    def predict(self, context, model_input, params=None):
        return self.model.predict(model_input)


mlflow.models.set_model(Clusters())
