# Writes mirt's C2, and lavaan's normal-theory residual test, for the models of test_overall_fit.py. Usage: Rscript generate.R
suppressMessages({library(mirt); library(lavaan)})
setwd(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))))

neurotic <- paste0("N", 1:5)
bfi <- na.omit(read.csv("../../../examples/bfi.csv")[c(neurotic, "female")])
delinquency <- na.omit(read.csv("../../../examples/delinquency.csv")[c(paste0("DS", c(1:3, 8:9)), paste0("FV", 1:5))])
pupils <- read.csv("../../../examples/holzinger.csv")
tight <- list(TOL = 1e-7, verbose = FALSE, quadpts = 61, technical = list(NCYCLES = 20000))

c2 <- function(fit) {
  found <- M2(fit, type = "C2", calcNull = FALSE, quadpts = 61)
  # Of several groups' SRMSRs, the mean by their sizes.
  srmsr <- weighted.mean(unlist(found[startsWith(names(found), "SRMSR")]), table(fit@Data$group))
  list(chisq = found$M2, df = found$df, rmsea = found$RMSEA, rmsea_lower = found$RMSEA_5, rmsea_upper = found$RMSEA_95, srmsr = srmsr)
}

two_factors <- mirt.model("f = 1-5\ng = 6-10\nCOV = f*g")
normal <- cfa("f =~ x1 + x2 + x3; g =~ x4 + x5 + x6; h =~ x7 + x8 + x9; x7 ~~ x8", pupils, meanstructure = TRUE)
residual_test <- lavTest(normal, "browne.residual.nt.model")
residual_test <- if (is.null(residual_test$stat)) residual_test[["browne.residual.nt.model"]] else residual_test
found <- list(
  source = paste("mirt", packageVersion("mirt"), "and lavaan", packageVersion("lavaan")),
  graded = c2(do.call(mirt, c(list(bfi[neurotic], 1, itemtype = "graded"), tight))),
  groups = c2(do.call(multipleGroup, c(list(bfi[neurotic], 1, group = factor(bfi$female), itemtype = "graded"), tight))),
  two_factors = c2(do.call(mirt, c(list(delinquency, two_factors), modifyList(tight, list(quadpts = 41, TOL = 1e-6))))),
  normal = list(chisq = residual_test$stat, df = residual_test$df)
)
writeLines(jsonlite::toJSON(found, auto_unbox = TRUE, digits = I(7)), "tests.json")
