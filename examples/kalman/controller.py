"""Writes one step of a Kalman controller, in JAX, as StableHLO. To build and run it from C:

    python controller.py > controller.mlir
    xlacore compile controller.mlir -o controller.o --cpu native
    cc -O2 main.c controller.o -lm -o kalman && ./kalman

CMakeLists.txt does the same with CMake.

The plant is a point mass in a plane. Its state is (x, y, vx, vy), of which only a noisy position is measured.
"""

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)

PERIOD = 0.01
A = np.kron([[1, PERIOD], [0, 1]], np.eye(2))
B = np.kron([[PERIOD**2 / 2], [PERIOD]], np.eye(2))
C = np.eye(2, 4)
PROCESS_NOISE, SENSOR_NOISE = 1e-6 * np.eye(4), 1e-3 * np.eye(2)
FEEDBACK = np.kron([[9.0, 6.0]], np.eye(2))  # Critically damped.


def step(mean, covariance, measurement):
    """Corrects the estimate, chooses a force, and predicts the next state."""
    gain = jnp.linalg.solve(C @ covariance @ C.T + SENSOR_NOISE, C @ covariance).T
    mean = mean + gain @ (measurement - C @ mean)
    covariance = covariance - gain @ C @ covariance
    force = -FEEDBACK @ mean
    return A @ mean + B @ force, A @ covariance @ A.T + PROCESS_NOISE, force


if __name__ == "__main__":
    # Donating the estimate lets C update it in place.
    jitted = jax.jit(step, donate_argnums=(0, 1), keep_unused=True)
    # Unlike `jitted.lower(...).as_text()`, an export always holds the matrices that `step` closes over.
    print(jax.export.export(jitted)(np.zeros(4), np.eye(4), np.zeros(2)).mlir_module())
