description: Universal self-knowledge distillation, at ce-tiny's budget
extend: ce-tiny
method: uskd
