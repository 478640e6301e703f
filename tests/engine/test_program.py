import subprocess
import sys

import jax
import numpy as np
import pytest
import zoo

import mnlfa_lang as mnlfa

DATA = zoo.arbitrary_data()
MODELS = {"normal": "f =~ c1 + c2 + c3; c1 ~~ 0.1*c2; var(f) + c2 ~ x", "binary": "@std_lv\nf =~ b1 + b2 + b3; b2 ~ x"}


@pytest.fixture(scope="module", params=MODELS)
def program(request):
    return mnlfa.compile(mnlfa.lower(mnlfa.parse(MODELS[request.param]), DATA), DATA)


def differences(function, vector, step=1e-5):
    return np.array([function(vector + step * e) - function(vector - step * e) for e in np.eye(len(vector))]) / (
        2 * step
    )


@pytest.mark.parametrize("double", [False, True])
def test_it_works_under_jit_grad_vmap_and_hessian(program, double):
    start, tolerance = program.start, 1e-5 if double else 1e-4
    value, gradient = program.loglik(start), differences(program.loglik, start)
    with jax.enable_x64(True):
        hessian = differences(jax.jit(jax.grad(program.loglik)), start)
    with jax.enable_x64(double):
        assert jax.jit(program.loglik)(start) == pytest.approx(value, abs=tolerance)
        np.testing.assert_allclose(jax.grad(program.loglik)(start), gradient, atol=tolerance)
        np.testing.assert_allclose(jax.jit(jax.hessian(program.loglik))(start), hessian, atol=10 * tolerance)
        many = jax.vmap(jax.jit(program.loglik))(np.array([start, start + 0.01]))
        np.testing.assert_allclose(many, [value, program.loglik(start + 0.01)], atol=tolerance)
        rows = np.asarray(jax.jacfwd(program.loglik_rows)(start))
        np.testing.assert_allclose(rows.sum(axis=0), gradient, atol=tolerance)
    assert not jax.config.jax_enable_x64


def test_rows_add_up_to_the_total(program):
    rows = program.loglik_rows(program.start)
    assert rows.shape == program.rows.shape
    assert rows.sum() == pytest.approx(program.loglik(program.start), abs=1e-9)


def test_a_fit_is_the_maximum_of_its_program(pupils):
    fit = mnlfa.fit("f =~ x1 + x2 + x3; f + var(x2) ~ age", pupils)
    assert fit.program.loglik(fit.vector) == pytest.approx(fit.loglik, abs=1e-8)
    np.testing.assert_allclose(fit.program.values(fit.vector), fit.parameters["est"], atol=1e-12)
    np.testing.assert_allclose(jax.grad(fit.program.loglik)(fit.vector), 0, atol=1e-3)


def test_impossible_parameters_have_no_likelihood():
    program = mnlfa.compile(mnlfa.lower("@ordinal o1\no1 ~ x", DATA), DATA)
    crossed = program.start.copy()
    crossed[program.names.index("o1|t1")] = 9
    assert program.loglik(crossed) == -np.inf


def test_constraints_are_exposed():
    program = mnlfa.compile(mnlfa.lower("c1 ~ a*x; c2 ~ b*x; a*b == 1; a > b", DATA), DATA)
    a, b = program.start[:2]
    np.testing.assert_allclose(np.concatenate(program.constraints(program.start)), [a * b - 1, a - b])


def test_a_vector_of_another_length_is_refused(program):
    with pytest.raises(mnlfa.ModelError, match="shape"):
        program.loglik(program.start[1:])


def test_importing_the_package_imports_no_jax():
    code = "import sys, mnlfa_lang; mnlfa_lang.lower('f =~ a + b'); assert 'jax' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
