/* Elementary functions of doubles that give the same bits on every machine, as libm's do not. They
 * are for the scalars that a float32 result depends on, such as a learning rate, and take up to a
 * microsecond each.
 *
 * A normal result is within 0.501 units in the last place, and so exact if a double can hold it.
 * Zeros, infinities and NaNs are treated as by the C functions of the same names. */
#pragma once

double math_exp(double x);
double math_expm1(double x);
double math_log(double x);
double math_log1p(double x);
double math_pow(double base, double exponent);
double math_sin(double x);
double math_cos(double x);
double math_tanh(double x);
double math_erf(double x);
