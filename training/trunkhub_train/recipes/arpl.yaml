description: Adversarial reciprocal points for open sets, at ce-tiny's budget
extend: ce-tiny
method: arpl
