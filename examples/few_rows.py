"""Maximum likelihood, MAP and the full predictive from six irises, with NUTS as a check on the posterior."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS
from sklearn.datasets import load_iris

import gaussjax as gj


def nuts(prior, x, draws):
    """Sample the same model, with NumPyro's own Wishart for the prior."""

    def model():
        wishart = dist.Wishart(prior.dof, rate_matrix=prior.scale_matrix)
        precision = numpyro.sample("precision", wishart)
        belief = gj.Gaussian(prior.mean, gj.Precision(prior.mean_count * precision))
        g = gj.Gaussian(numpyro.sample("mean", gj.interop.to_numpyro(belief)), gj.Precision(precision))
        with numpyro.plate("rows", len(x)):
            numpyro.sample("x", gj.interop.to_numpyro(g), obs=x)

    mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=draws, progress_bar=False)
    mcmc.run(jax.random.key(0))
    return mcmc.get_samples()


def main(draws=4000):
    sepals = load_iris().data[50:100, :2]
    seen, held_out = sepals[:6], sepals[6:]
    prior = gj.NormalInverseWishart([6.0, 3.0], mean_count=0.5, dof=4.0, scale_matrix=0.5 * np.eye(2))
    posterior = prior.posterior(seen)

    models = {"MLE": gj.mle(seen), "MAP": posterior.mode(), "predictive": posterior.predictive()}
    scores = {name: float(model.log_prob(held_out).mean()) for name, model in models.items()}
    for name, model in models.items():
        print(f"{name:11} stddev {np.round(model.stddev, 2)}   held-out log density {scores[name]:.2f}")

    samples = nuts(prior, seen, draws)
    print(f"mean:      NUTS {samples['mean'].mean(0)}, exact {posterior.mean}")
    exact = posterior.dof * np.linalg.inv(posterior.scale_matrix)
    print(f"precision: NUTS {samples['precision'].mean(0).ravel()}, exact {exact.ravel()}")
    return scores, samples, posterior


if __name__ == "__main__":
    main()
