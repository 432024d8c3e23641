"""Fits a neural ODE to a damped oscillator with Equinox, Diffrax and Optax."""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import optax

times = jnp.linspace(0, 4, 30)


def solve(field, start):
    return diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, args: field(y)),
        diffrax.Tsit5(),
        t0=times[0],
        t1=times[-1],
        dt0=0.1,
        y0=start,
        stepsize_controller=diffrax.PIDController(rtol=1e-4, atol=1e-6),
        saveat=diffrax.SaveAt(ts=times),
    ).ys


@eqx.filter_jit
def step(model, state, paths):
    def loss(model):
        return jnp.mean((jax.vmap(solve, (None, 0))(model, paths[:, 0]) - paths) ** 2)

    value, gradients = eqx.filter_value_and_grad(loss)(model)
    updates, state = optimizer.update(gradients, state)
    return eqx.apply_updates(model, updates), state, value


data_key, model_key = jax.random.split(jax.random.key(0))
starts = jax.random.uniform(data_key, (32, 2), minval=-1)
paths = jax.vmap(solve, (None, 0))(lambda y: jnp.stack([y[1], -y[0] - 0.3 * y[1]]), starts)
model = eqx.nn.MLP(2, 2, 64, 2, jax.nn.softplus, key=model_key)
optimizer = optax.adabelief(1e-3)
state = optimizer.init(eqx.filter(model, eqx.is_inexact_array))
losses = []
for _ in range(200):
    model, state, value = step(model, state, paths)
    losses.append(value)
print(*jnp.stack(losses).reshape(4, -1).mean(axis=1))
