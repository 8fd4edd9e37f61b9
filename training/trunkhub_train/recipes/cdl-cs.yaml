description: CDL_uni with a GAN's confusing samples, for ce-tiny's epochs
extend: cdl-tiny
method: ce-cs
