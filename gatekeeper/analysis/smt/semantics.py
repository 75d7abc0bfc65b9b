"""The values of the language, and what `expr.values` does with them, in SMT-LIB.

Texts, lists and objects are identities, known only through `size`, `item` and `member`. A function that is declared
and not defined stands for whatever the engine does there.
"""

from typing import Any

from gatekeeper.analysis.smt.terms import Term

# `form` tells 0.0 from -0.0, as `str` does. `other` is a set or a parsed value. `absent` is only what a look-up finds.
PRELUDE = """
(declare-datatypes ((Value 0)) ((
  (yes) (no) (unknown) (error) (null) (absent)
  (int (whole Int)) (float (fraction Real) (form Bool)) (text (text-id Int)) (list (list-id Int))
  (object (object-id Int)) (time (instant Real)) (duration (seconds Real)) (other (other-id Int)))))
(declare-fun size (Value) Int)
(declare-fun item (Value Int) Value)
(declare-fun member (Value Value) Value)
(declare-fun digits (Value) Int)
(declare-fun inner (Value Value) Value)
(declare-fun equal-inside (Value Value) Value)
(declare-fun less-inside (Value Value) Value)
(declare-fun at-most-inside (Value Value) Value)
(declare-fun rank (Value) Real)
(declare-fun keys-parsed (Value) Bool)

(define-fun verdict ((b Bool)) Value (ite b yes no))
(define-fun is-open ((v Value)) Bool (or (= v unknown) (= v error)))
(define-fun is-boolean ((v Value)) Bool (or (= v yes) (= v no)))
(define-fun is-number ((v Value)) Bool (or (is-int v) (is-float v)))
(define-fun number ((v Value)) Real (ite (is-int v) (to_real (whole v)) (fraction v)))
(define-fun magnitude ((r Real)) Real (ite (< r 0.0) (- r) r))
(define-fun is-json ((v Value)) Bool
  (or (= v null) (is-boolean v) (is-number v) (is-text v) (is-list v) (is-object v)))
(define-fun condition ((v Value)) Value (ite (or (is-boolean v) (= v unknown)) v error))
(define-fun negation ((v Value)) Value (ite (= v yes) no (ite (= v no) yes v)))
(define-fun strict ((a Value) (b Value) (result Value)) Value
  (ite (or (= a error) (= b error)) error (ite (or (= a unknown) (= b unknown)) unknown result)))

(define-fun key ((v Value)) Value
  (ite (or (is-text v) (is-open v)) v (ite (or (is-int v) (and (is-other v) (keys-parsed v))) (text (digits v)) error)))
(define-fun lookup ((c Value) (k Value)) Value
  (ite (is-object c) (ite (= (key k) error) error (member c (key k)))
  (ite (and (is-list c) (is-int k))
       (ite (and (<= (- (size c)) (whole k)) (< (whole k) (size c)))
            (item c (ite (< (whole k) 0) (+ (size c) (whole k)) (whole k))) absent)
  (ite (= c null) absent
  (ite (or (is-other c) (and (is-text c) (is-int k))) (inner c k) error)))))

(define-fun equal ((a Value) (b Value)) Value (strict a b
  (ite (or (= a null) (= b null)) (verdict (= a b))
  (ite (and (is-number a) (is-number b)) (verdict (= (number a) (number b)))
  (ite (or (and (is-text a) (is-text b)) (and (is-boolean a) (is-boolean b))
           (and (is-time a) (is-time b)) (and (is-duration a) (is-duration b))) (verdict (= a b))
  (ite (and (is-list a) (is-list b) (not (= (size a) (size b)))) no
  (ite (and (is-list a) (is-list b) (= (size a) 0)) yes
  (ite (or (and (is-list a) (is-list b)) (and (is-object a) (is-object b)) (and (is-other a) (is-other b)))
       (condition (equal-inside a b)) error))))))))
(define-fun is-ordered ((a Value) (b Value)) Bool
  (or (and (is-number a) (is-number b)) (and (is-text a) (is-text b))
      (and (is-time a) (is-time b)) (and (is-duration a) (is-duration b))))
(define-fun position ((v Value)) Real
  (ite (is-number v) (number v) (ite (is-time v) (instant v) (ite (is-duration v) (seconds v) (rank v)))))
(define-fun less ((a Value) (b Value)) Value (strict a b
  (ite (is-ordered a b) (verdict (< (position a) (position b)))
  (ite (and (is-other a) (is-other b)) (condition (less-inside a b)) error))))
(define-fun at-most ((a Value) (b Value)) Value (strict a b
  (ite (is-ordered a b) (verdict (<= (position a) (position b)))
  (ite (and (is-other a) (is-other b)) (condition (at-most-inside a b)) error))))
"""


def encode_comparison(operator: str, left: Term, right: Term) -> Term:
    """Return a term for `left operator right`, where `operator` is `==`, `<`, `<=`, `>` or `>=`."""
    if operator in (">", ">="):
        left, right = right, left
    return f"({'equal' if operator == '==' else 'at-most' if '=' in operator else 'less'} {left} {right})"


def encode_kleene(operands: list[Term], *, dominant_value: Term) -> Term:
    """Return the Kleene `and` of `operands` if `dominant_value` is "no", or their `or` if it is "yes"."""
    result = "yes" if dominant_value == "no" else "no"
    for outcome in ("unknown", "error", dominant_value):
        result = _encode_if_any(operands, outcome, result)
    return result


def encode_strict(operands: list[Term], result: Term) -> Term:
    """Return a term that is error if any of `operands` is, else unknown if any is, else `result`."""
    return _encode_if_any(operands, "error", _encode_if_any(operands, "unknown", result))


def _encode_if_any(operands: list[Term], outcome: Term, otherwise: Term) -> Term:
    """Return a term that is `outcome` if any of `operands` equals it, or else `otherwise`."""
    return f"(ite (or false {' '.join(f'(= {operand} {outcome})' for operand in operands)}) {outcome} {otherwise})"


def canonicalize_constant(value: Any) -> str:
    """Return a string for `value` that is equal only for constants that no expression can distinguish."""
    if isinstance(value, list):
        return f"{type(value).__name__}[{','.join(map(canonicalize_constant, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key!r}:{canonicalize_constant(item)}' for key, item in value.items())}}}"
    return repr(value)
