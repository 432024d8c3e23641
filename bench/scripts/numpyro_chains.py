"""Samples a hierarchical regression with NumPyro's NUTS, on four chains in parallel."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

numpyro.set_host_device_count(4)


def model(x, group, y):
    spread, noise = (numpyro.sample(name, dist.HalfNormal(2)) for name in ("spread", "noise"))
    slopes = numpyro.sample("slopes", dist.Normal(0, 5).expand([x.shape[1]]))
    offsets = numpyro.sample("offsets", dist.Normal(0, spread).expand([20]))
    numpyro.sample("y", dist.Normal(x @ slopes + offsets[group], noise), obs=y)


random = np.random.default_rng(0)
x, group = random.standard_normal((1000, 5)), random.integers(0, 20, 1000)
y = x @ np.arange(1, 6) + random.standard_normal(20)[group] + random.standard_normal(1000)
mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=1000, num_chains=4, chain_method="parallel", progress_bar=False)
mcmc.run(jax.random.key(0), x, group, y)
samples = mcmc.get_samples()
print(*samples["slopes"].mean(axis=0), samples["noise"].mean())
